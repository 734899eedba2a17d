"""Nonnegative regression of each row on a small dictionary."""
