"""Sizes as exact integer expressions, and the pass that collapses their arithmetic."""
