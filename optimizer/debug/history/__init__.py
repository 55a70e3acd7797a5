"""Where a node came from, and what became of it."""
