"""Keep Transposes within the rank that was asked for."""

from optimizer.rule import Pass

PASS = Pass("rank", "Keep Transposes within the rank that was asked for.", late=True)
