"""What differs between any two models, found by structure and not by names."""

from optimizer.debug.diff.differences import Diff, diff_files

__all__ = ["Diff", "diff_files"]
