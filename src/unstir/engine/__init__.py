"""Families, penalties, solvers and the block runner. Arrays in, arrays out."""
