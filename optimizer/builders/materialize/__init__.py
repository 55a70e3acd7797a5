"""Builds the nodes that compute symbolic sizes, from those that the model has already."""
