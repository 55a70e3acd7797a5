"""Collapses the arithmetic on sizes."""
