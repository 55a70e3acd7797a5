"""Lower the model to the layout that was asked for."""

from optimizer.rule import Pass

PASS = Pass("layout", "Lower the model to the layout that was asked for.", late=True)
