"""Refuses a change in the last digit, or in the sign of 0, where a downstream reader would amplify it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator

import numpy as np
from onnx import TensorProto

from optimizer.engine.guards.protocol import Draft
from optimizer.engine.guards.trained import BehindTrained, is_trained
from optimizer.errors import Refusal
from optimizer.ir import traits
from optimizer.ir.graph import Node, Value, defined_by, present
from optimizer.ir.operands import number
from optimizer.ir.types import ALL_FLOATS, FLOATS
from optimizer.targets.onnxruntime.hazards import inlined_op

_Test = Callable[[Node, int], bool]  # of a reader and the slot at which it reads

_KEEPING_ZERO = traits.SELECTING | (traits.UNARY - traits.EVEN_AT_ZERO) | {"Div", "Mul", "PRelu", "Pow"}
_PLAIN = traits.SELECTING | {"Abs", "Add", "BatchNormalization", "Div", "LeakyRelu", "Mean", "Mul", "Neg"}
_PLAIN |= {"Pow", "PRelu", "Sqrt", "Sub", "Sum"}
_NORMS = ("GroupNormalization", "InstanceNormalization", "LayerNormalization", "RMSNormalization")
_TAKING_POSITIONS = ("GridSample", "MaxRoiPool", "Resize", "RoiAlign", "Upsample")
LARGE_FACTOR = 512  # beyond this, the last digit of 1 becomes an error that shows
_EXACT = traits.SELECTING | traits.STEPPING | {"Abs", "Constant", "ConstantOfShape", "Neg"}
# Each of these rounds like the listed operators.
_PARTS = {
    "Sub": ("Add",), "Sum": ("Add",), "Reciprocal": ("Div",), "LeakyRelu": ("Mul",), "PRelu": ("Mul",),
    "HardSwish": ("HardSigmoid", "Mul"), "DequantizeLinear": ("Add", "Mul"),
}  # fmt: skip
_LARGEST_READ = 1 << 20  # elements of a factor


def _beyond_body(value: Value) -> Iterator[Value]:
    """Where a body's output goes: to its owner's outputs, and into the next iteration."""
    for scope, slot in value.exits:
        if scope.owner is not None:
            yield from (
                scope.owner.outputs[slot : slot + 1] if scope.owner.op == "If" else defined_by(scope.owner)
            )


def _keeps_zero(node: Node, slot: int) -> bool:
    return node.op in _KEEPING_ZERO or node.op not in traits.KNOWN


def _divides(node: Node, slot: int) -> bool:
    if node.op == "Pow":
        return slot == 0 and (number(node.input(1)) or -1) < 0
    return (node.op, slot) in (("Div", 1), ("Reciprocal", 0))


def _keeps_round_numbers(node: Node, slot: int) -> bool:
    if node.op in traits.IGNORING_VALUES or (node.op, slot) == ("CastLike", 1):
        return False
    return not (inlined_op(node) in traits.LAYERS and slot == 0 and is_trained(node))


def _jumps(node: Node, slot: int) -> bool:
    op = node.op_type if node.function and node.pass_name else node.op  # a channels-last Conv is a Conv
    if op in traits.STEPPING or op not in traits.KNOWN or op != node.op_type:
        return True  # what is not known may do anything
    if node.op in ("Cast", "CastLike"):
        return slot == 0 and (node.attr("to") or node.output.dtype) not in ALL_FLOATS
    if op in ("MaxPool", "TopK"):
        return any(indices.is_used for indices in node.outputs[1:])
    return op in _TAKING_POSITIONS and slot > 0


def _is_plain(node: Node, slot: int) -> bool:
    if node.op in traits.LAYERS:
        return bool(node.input(1).const) and not is_trained(node)
    return node.op in _PLAIN


def _magnifies(node: Node, slot: int) -> bool:
    if node.op in traits.STEEP or _divides(node, slot):
        return True
    if node.op == "Pow":
        return slot == 0 and not (number(node.input(1)) or 0.5).is_integer()
    if node.op not in ("Mul", "Div"):
        return False
    for operand in present(node.inputs):
        while maker := operand.made_by("Cast", "Expand"):
            operand = maker.input(0)
        if operand.const and operand.dtype in FLOATS:
            sizes = np.abs(operand.const.numpy())
            return bool((sizes > LARGE_FACTOR if node.op == "Mul" else sizes < 1 / LARGE_FACTOR).any())
    return False


def _normalizes(node: Node, slot: int) -> bool:
    """Whether it scales a row of values near 0 up to ordinary magnitudes."""
    if node.op in ("LpNormalization", "MeanVarianceNormalization"):
        return True
    return node.op in _NORMS and slot == 0 and node.attr("epsilon", 0) < LARGE_FACTOR**-2


def _magnifies_or_normalizes(node: Node, slot: int) -> bool:
    return _magnifies(node, slot) or _normalizes(node, slot)


class Sensitivity:
    """Each `refuse_…` raises `Refusal` if a reader would show a tiny change in the value."""

    def __init__(self) -> None:
        # Without this cache, every rewrite on a residual stream would walk the rest of the stream.
        self._readers: defaultdict[_Test, dict[Value, Node | None]] = defaultdict(dict)
        self._ignored: Container[Node] = ()
        self._is_irregular = BehindTrained(may_saturate=False)
        self._is_behind_trained = BehindTrained(may_saturate=True)

    def forget(self) -> None:
        """Clear the cache, since another pass may have given a value new readers."""
        self._readers.clear()

    def _find(self, value: Value, passes: _Test, wanted: _Test) -> Node | None:
        """A `wanted` reader that the value reaches through readers for which `passes` holds."""
        known = self._readers[wanted]
        came_from: dict[Value, Value | None] = {value: None}
        stack = [value]
        while stack:
            each = stack.pop()
            if each in known and known[each] is None:
                continue
            uses = [use for use in each.uses if use[0] not in self._ignored]
            if found := known.get(each) or next((node for node, slot in uses if wanted(node, slot)), None):
                on_path: Value | None = each
                while on_path is not None:
                    known[on_path], on_path = found, came_from[on_path]
                return found
            onward = [after for node, slot in uses if passes(node, slot) for after in defined_by(node)]
            for after in (*onward, *_beyond_body(each)):
                if after not in came_from:
                    came_from[after] = each
                    stack.append(after)
        known.update(dict.fromkeys(came_from))
        return None

    def divider_of(self, value: Value) -> Node | None:
        """A node that divides by the value, and so makes -inf of -0."""
        return self._find(value, _keeps_zero, _divides)

    def refuse_before_step(self, value: Value) -> None:
        """Refuse before a discontinuous operator: 41 · (1 / 41) is just below 1, so its Floor is 0."""
        if node := self._find(value, _keeps_round_numbers, _jumps):
            raise Refusal(f"the last digit could change, and {node.label} can make a whole step of that")

    def refuse_if_digits_count(self, value: Value, regroups: bool = False) -> None:
        """Also refuse before an amplifier: 1 - 41 · (1 / 41) is not 0, which a Log or -1e9 magnifies.

        If the value can be a round number, only a trained layer is known to hide the error. A rewrite
        that `regroups` constants can also perturb the round numbers that a Relu or a Sigmoid gives.
        """
        self.refuse_before_step(value)
        node = self._find(value, _is_plain, _magnifies)
        if not node and not (self._is_irregular if regroups else self._is_behind_trained)(value):
            node = self._find(value, _keeps_round_numbers, _magnifies_or_normalizes)
        if node:
            raise Refusal(f"the last digit could change, and {node.label} can magnify that")

    def refuse_other_rounding(self, values: Iterable[Value], made: Container[Node]) -> None:
        """`refuse_if_digits_count` for the results of a step, ignoring the nodes that it `made`.

        Values after trained weights are exempt, since they hit a threshold only by chance.
        """
        self._ignored = made
        try:
            for value in values:
                if not self._is_behind_trained(value):
                    self.refuse_if_digits_count(value)
        finally:
            self._ignored = ()


def check_rounding(sensitivity: Sensitivity, draft: Draft) -> None:
    """Refuse new nodes that round where the old ones did not, if a reader would show the difference."""
    if not draft.is_exact or not (new := _roundings(draft.came)) or not new - _roundings(draft.went):
        return
    if draft.is_forced:
        return
    if any(node.function is not None and not node.pass_name for node in draft.went):
        return  # a function of the model's own is only ever written out as it stands
    made = set(draft.came)
    floats = [value for _, value in draft.replaced if value.producer in made and value.dtype in ALL_FLOATS]
    sensitivity.refuse_other_rounding(floats, made)


def _roundings(nodes: Iterable[Node]) -> Counter[str]:
    # By `op_type`, so that a channels-last Conv is a Conv.
    kinds = (node.op_type for node in nodes if _rounds(node))
    return Counter(part for kind in kinds for part in _PARTS.get(kind, (kind,)))


def _rounds(node: Node) -> bool:
    if node.op in _EXACT or not node.outputs or node.output.dtype not in ALL_FLOATS:
        return False
    if node.output.content is not None:  # arithmetic on sizes, which is followed only while it is exact
        return False
    if node.op in ("Mul", "Div"):
        return not any(map(_changes_no_digit, present(node.inputs[node.op == "Div" :])))
    return True


def _changes_no_digit(factor: Value) -> bool:
    """A mask, or powers of 2."""
    if cast := factor.made_by("Cast"):
        return cast.input(0).dtype == TensorProto.BOOL
    if not factor.const or factor.dtype not in FLOATS or factor.const.size > _LARGEST_READ:
        return False
    mantissas = np.abs(np.frexp(factor.const.numpy())[0])
    return bool(((mantissas == 0.5) | (mantissas == 0)).all())
