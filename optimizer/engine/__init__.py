"""The rewriter and its trace, the options of a run, and the tools that rules share."""
