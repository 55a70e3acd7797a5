"""Static analyses of the graph after any step: its costs, and the forecast for a target."""
