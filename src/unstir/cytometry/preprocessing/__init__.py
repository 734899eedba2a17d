"""Compensation and transforms."""
