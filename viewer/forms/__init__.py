"""Forms that are built from the options and from the inputs of a model."""
