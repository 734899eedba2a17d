"""Platform correction by a conditional variational autoencoder."""
