"""Cancels Transposes, and places the rest where they move the fewest bytes."""

from optimizer.rule import Pass
from optimizer.transposes.neighbours import drop_identity_transpose, merge_transposes

PASS = Pass(
    "transposes",
    "Cancel Transposes, and place the rest where they move the fewest bytes.",
    [drop_identity_transpose, merge_transposes],
)
