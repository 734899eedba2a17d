"""Noise families and links."""
