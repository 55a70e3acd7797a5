"""The graph, the rewriter, the trace and the passes. Knows nothing of the page."""
