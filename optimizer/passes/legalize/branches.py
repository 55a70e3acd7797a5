"""Rewrites an If as a Where, for a target without control flow."""

from __future__ import annotations

from optimizer.builders.materialize.reshaping import reshape
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir import traits
from optimizer.ir.graph import Node, present, within
from optimizer.ir.types import FLOATS
from optimizer.shapes.failures import failure_in
from optimizer.shapes.intervals import interval_of

# These cannot fail on any data, given valid shapes.
_TOTAL = traits.ELEMENTWISE | traits.CONVOLUTIONS | traits.PRODUCTS | {"Concat", "Einsum", "If"}
_TOTAL |= {op for op in traits.STATISTICS if op.endswith("Normalization")}
# So do these, where all inputs but the first are constant.
_ON_DATA = traits.MOVING | traits.STATISTICS | traits.ACTIVATION | traits.SIZE_READERS
_ON_DATA |= {"Constant", "CumSum", "Pad", "Resize", "TopK", "Trilu"}


@rule("If")
def if_as_where(node: Node, rewriter: Rewriter) -> Outcome:
    """An If whose branches cannot fail, and give the same shapes, is a Where that picks between them."""
    branches = [node.attrs[f"{side}_branch"] for side in ("then", "else")]
    if any(body.proto.sparse_initializer for body in branches):
        return Refusal("a branch has sparse weights, which cannot be moved")
    for old, one, other in zip(node.outputs, *(body.outputs for body in branches), strict=True):
        if old.is_used and (one.static_shape is None or one.shape != other.shape):
            return Refusal("its branches are not known to give the same fixed shape")
    if risky := next((each for each in within(node) if not _cannot_fail(each)), None):
        return Refusal(f"both branches would run, and {risky.label} may need the condition to hold")
    if failure := next(filter(None, map(failure_in, branches)), None):
        return Refusal(f"both branches would run, and {failure}")
    condition = reshape(rewriter, node.input(0), ())
    for old, one, other in zip(node.outputs, *map(rewriter.inline, branches), strict=True):
        if old.is_used:
            rewriter.replace(old, rewriter.add("Where", condition, one, other))
    return "Both branches now run, and a Where picks the result."


def _cannot_fail(node: Node) -> bool:
    """Whether it runs on any data. The condition may guard an index or a divisor."""
    inputs = present(node.inputs)
    if any(value.name and value.static_shape is None for value in (*inputs, *node.outputs)):
        return False
    if node.op in ("Div", "Mod") and node.output.dtype not in FLOATS:
        return interval_of(node.input(1)).low > 0
    if node.op in traits.INDEXING:
        shape = node.input(0).static_shape or (0,)
        size = min(shape) if node.op.endswith("ND") else shape[node.attr("axis")]
        indices = interval_of(node.input(1))
        return -size <= indices.low and indices.high < size
    if node.op in traits.RECURRENT:
        return node.optional(4) is None  # the lengths of its sequences
    return node.op in _TOTAL or (node.op in _ON_DATA and all(value.const for value in inputs[1:]))
