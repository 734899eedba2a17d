"""The model of a slide: what is learnt from a sample, and each spot's fit given that."""
