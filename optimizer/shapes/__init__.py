"""Infers element types, and sizes as exact integer expressions."""
