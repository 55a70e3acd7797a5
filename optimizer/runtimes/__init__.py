"""Runs a model, or a vendor's compiler, in a child process."""
