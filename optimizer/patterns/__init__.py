"""Recognizes the idioms that exporters spell out."""
