"""What each tensor of a model holds when it runs."""
