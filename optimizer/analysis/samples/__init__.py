"""The inputs that a model is run on: the user's samples, or seeded ones that it accepts."""
