"""What can be told of the graph after any step without running it."""
