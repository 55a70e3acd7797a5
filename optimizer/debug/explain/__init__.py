"""Why each remaining Transpose stays, and which option would remove it."""
