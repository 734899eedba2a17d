"""Other programs' files and objects, each as the attributes of an AnnData."""
