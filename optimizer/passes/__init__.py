"""The passes, one folder each. None imports another, but for the few that the test of the layers lists."""
