"""Passes over large matrices, and their products with thin ones."""
