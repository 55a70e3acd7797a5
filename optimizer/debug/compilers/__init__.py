"""What a vendor's own compiler makes of a model."""
