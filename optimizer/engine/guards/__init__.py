"""What the rewriter checks before it lets a step stand."""
