"""Runs an operator at a lower rank, between Reshapes that merge the axes which it treats alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from optimizer.builders.formulas import known_shape
from optimizer.builders.materialize.reshaping import reshape
from optimizer.builders.operands import add_with, clone_pad
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import ANY_OP, Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.dims import Shape, format_shape, product
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.operands import cuts_of, integers, widths_of
from optimizer.ir.traits import BROADCASTING, REDUCTIONS, UNARY
from optimizer.passes.rank.lowering import broadcast_roles, groups_of, own_groups
from optimizer.passes.rank.planning import Axes
from optimizer.passes.rank.views import before_reshapes, bypass_reshapes, is_above
from optimizer.targets.conditions import highest_rank


class _Lowering:
    """Each method builds a lower-rank copy of the node, whose outputs hold the same elements in order."""

    def __init__(self, node: Node, rewriter: Rewriter, limit: int) -> None:
        self.node, self.rewriter, self.limit = node, rewriter, limit
        self.x = node.input(0)
        self.shape = known_shape(self.x)
        self.rank = len(self.shape)

    def reshaped(self, value: Value, shape: Shape) -> Value:
        if value.const and value.shape != shape:
            return self.rewriter.constant(value.const.reshaped(_fixed(shape)))
        return reshape(self.rewriter, before_reshapes(value, self.limit), shape)

    def merged(self, value: Value, groups: Sequence[Axes]) -> Value:
        shape = known_shape(value)
        sizes = (product(shape[axis] for axis in axes) for axes in own_groups(groups, len(shape)))
        return self.reshaped(value, tuple(sizes))

    def apart(self, axes: Sequence[int]) -> tuple[list[Axes], list[int]]:
        """Groups of axes to merge that leave these axes alone, and the new positions of these axes."""
        axes = [axis % self.rank for axis in axes]
        groups = groups_of([axis if axis in axes else "other" for axis in range(self.rank)], self.limit)
        return groups, [groups.index((axis,)) for axis in axes]

    def on(self, data: Value, *others: Value | None, **attrs: Any) -> Node:
        inputs = [data, *others, *self.node.inputs[1 + len(others) :]]
        return self.rewriter.clone(self.node, inputs, **attrs)

    def elementwise(self) -> Node:
        count = 1 if self.node.op in UNARY else len(self.node.inputs)
        operands = present(self.node.inputs[:count])
        groups = groups_of(broadcast_roles([known_shape(each) for each in operands]), self.limit)
        return self.on(*(self.merged(each, groups) for each in operands))

    def product(self) -> Node:
        operands = present(self.node.inputs)
        if min(len(known_shape(each)) for each in operands) < 2:
            raise Refusal("one of its factors is a vector")
        roles = broadcast_roles([known_shape(each)[:-2] for each in operands])
        batch, rank = groups_of(roles, self.limit - 2), len(roles)
        return self.on(*(self.merged(each, [*batch, (rank,), (rank + 1,)]) for each in operands))

    def along_an_axis(self) -> Node:
        node = self.node
        if node.op in ("Hardmax", "LogSoftmax", "Softmax") and self.rewriter.opset < 13:
            return self.from_an_axis_on()
        groups, (axis,) = self.apart([node.attr("axis")])
        operands = present(node.inputs[: len(node.inputs) if node.op == "Concat" else 1])
        return self.on(*(self.merged(each, groups) for each in operands), axis=axis)

    def from_an_axis_on(self) -> Node:
        """Merges `axis` and all later axes into one last axis."""
        start = self.node.attr("axis") % self.rank
        lead = groups_of(["lead"] * start, self.limit - 1)
        groups = [*lead, tuple(range(start, self.rank))]
        vectors = []
        for value in self.node.inputs[1:]:
            if value and product(known_shape(value)) != product(self.shape[start:]):
                raise Refusal("its scale or bias is broadcast")
            if value and any(size != 1 for size in known_shape(value)[: start - self.rank]):
                raise Refusal("its scale or bias differs from row to row")
            vectors.append(value and self.reshaped(value, (product(self.shape[start:]),)))
        return self.on(self.merged(self.x, groups), *vectors, axis=len(lead))

    def per_channel(self) -> Node:
        if self.node.op == "LRN" and self.limit < 4:
            raise Refusal("onnxruntime has no LRN below rank 4")
        groups = groups_of(["batch", "channel", *["space"] * (self.rank - 2)], self.limit)
        return self.on(self.merged(self.x, groups))

    def reduction(self) -> Node:
        if (given := integers(self.node, "axes", 1)) is None:
            raise Refusal("its axes are not constant")
        if not given and self.node.attr("noop_with_empty_axes"):
            raise Refusal("it reduces no axis")
        axes = {axis % self.rank for axis in given or range(self.rank)}
        groups = groups_of([axis in axes for axis in range(self.rank)], self.limit)
        operands = self.node.attrs | {"axes": [i for i, group in enumerate(groups) if group[0] in axes]}
        data = self.merged(self.x, groups)
        return add_with(self.rewriter, self.node.op, data, operands, succeeds=self.node)

    def running_sum(self) -> Node:
        if (given := self.node.input(1).ints()) is None:
            raise Refusal("its axis is not constant")
        groups, (axis,) = self.apart(given)
        return self.on(self.merged(self.x, groups), self.rewriter.constant(axis))

    def gather(self) -> Node:
        groups, (axis,) = self.apart([self.node.attr("axis")])
        indices = self.node.input(1)
        if len(groups) + len(known_shape(indices)) - 1 > self.limit:
            indices = self.reshaped(indices, (product(known_shape(indices)),))
        return self.on(self.merged(self.x, groups), indices, axis=axis)

    def elements(self) -> Node:
        old, operands = self.node.attr("axis") % self.rank, present(self.node.inputs)
        if len({known_shape(each)[:old] + known_shape(each)[old + 1 :] for each in operands}) > 1:
            raise Refusal("its indices do not span the other axes")
        groups, (axis,) = self.apart([old])
        return self.on(*(self.merged(each, groups) for each in operands), axis=axis)

    def slice(self) -> Node:
        if not (cuts := cuts_of(self.node)):
            raise Refusal("its bounds are not constant")
        groups, axes = self.apart(list(cuts))
        starts, ends, steps = map(list, zip(*cuts.values(), strict=True))
        operands = {"starts": starts, "ends": ends, "axes": axes, "steps": steps}
        return add_with(self.rewriter, "Slice", self.merged(self.x, groups), operands, succeeds=self.node)

    def pad(self) -> Node:
        if (widths := widths_of(self.node, self.rank)) is None:
            raise Refusal("its widths are not constant")
        groups, _ = self.apart([axis for axis in range(self.rank) if any(widths[axis :: self.rank])])
        pads = [widths[side + group[0]] for side in (0, self.rank) for group in groups]
        return clone_pad(self.rewriter, self.node, self.merged(self.x, groups), pads)

    def repeat(self) -> Node:
        result = known_shape(self.node.output)
        if self.node.op == "Tile":
            counts = self.node.input(1).ints() or _fixed((None,))
            groups, _ = self.apart([axis for axis, count in enumerate(counts) if count != 1])
            sizes: Sequence[int] = [counts[group[0]] for group in groups]
        else:
            groups = groups_of(broadcast_roles([self.shape, result]), self.limit)
            sizes = _fixed([product(result[axis] for axis in group) for group in groups])
        return self.on(self.merged(self.x, groups), self.rewriter.constant(list(sizes)))


def _fixed(sizes: Sequence[Any]) -> tuple[int, ...]:
    if not all(isinstance(size, int) for size in sizes):
        raise Refusal("its sizes are open")
    return tuple(sizes)


_METHODS: dict[str, Callable[[_Lowering], Node]] = {
    op: method
    for ops, method in [
        (" ".join([*UNARY, *BROADCASTING, "PRelu"]), _Lowering.elementwise),
        (" ".join(REDUCTIONS), _Lowering.reduction),
        (
            "ArgMax ArgMin Concat Hardmax LogSoftmax LpNormalization Softmax Split TopK",
            _Lowering.along_an_axis,
        ),
        ("LayerNormalization RMSNormalization", _Lowering.from_an_axis_on),
        ("BatchNormalization GroupNormalization InstanceNormalization LRN", _Lowering.per_channel),
        ("GlobalAveragePool GlobalLpPool GlobalMaxPool", _Lowering.per_channel),
        ("GatherElements ScatterElements", _Lowering.elements),
        ("Expand Tile", _Lowering.repeat),
        ("CumSum", _Lowering.running_sum),
        ("Gather", _Lowering.gather),
        ("MatMul", _Lowering.product),
        ("Pad", _Lowering.pad),
        ("Slice", _Lowering.slice),
    ]
    for op in ops.split()
}


def _limit(node: Node, rewriter: Rewriter) -> int | None:
    """The highest rank at which the target takes the operator, which is no more than the node's own."""
    if (conditions := rewriter.target.conditions(node.op)) is None:
        return None
    limits = (rewriter.target.max_rank, conditions.max_rank, highest_rank(node, rewriter.view))
    return min(each for each in limits if each is not None)


def _hand_over(rewriter: Rewriter, node: Node, results: Sequence[Value], limit: int) -> None:
    for old, new in zip(node.outputs, results, strict=True):
        if is_above(old, limit):
            bypass_reshapes(rewriter, old, new, limit)
        if old.is_used:
            rewriter.replace(old, reshape(rewriter, new, known_shape(old)))


@rule(ANY_OP)
def merge_axes(node: Node, rewriter: Rewriter) -> Outcome:
    """An operator of too high a rank, or one that normalizes several axes, runs with axes merged."""
    method, limit = _METHODS.get(node.op), _limit(node, rewriter)
    if method is None or not limit:
        return None
    spans = method is _Lowering.from_an_axis_on and node.attr("axis") not in (-1, (node.output.rank or 0) - 1)
    if limit == highest_rank(node, rewriter.view) and not spans:
        return None
    lowered = method(_Lowering(node, rewriter, limit))
    _hand_over(rewriter, node, lowered.outputs, limit)
    return f"With axes merged that it treats alike, it runs on {format_shape(lowered.input(0).shape)}."


@rule("AveragePool", "MaxPool")
def pool_in_two_steps(node: Node, rewriter: Rewriter) -> Outcome:
    """A pool over three axes is one over the last two, and then one over the first."""
    x = node.input(0)
    if x.rank != 5 or _limit(node, rewriter) != 4 or any(value.is_used for value in node.outputs[1:]):
        return None
    if node.attr("ceil_mode") or node.attr("auto_pad") != "NOTSET":
        return Refusal("it rounds or pads by itself")
    (n, c, depth, *plane), pooled = known_shape(x), known_shape(node.output)[3:]
    flat: dict[str, Any] = {}
    deep: dict[str, Any] = {}
    for name in sorted({"kernel_shape", "strides", "dilations"} & set(node.attrs)):
        flat[name], deep[name] = node.attr(name)[1:], (node.attr(name)[0], 1)
    if pads := node.attr("pads"):
        flat["pads"], deep["pads"] = (*pads[1:3], *pads[4:]), (pads[0], 0, pads[3], 0)
    y = reshape(rewriter, before_reshapes(x, 4), (n, product((c, depth)), *plane))
    y = rewriter.add(node.op, y, **node.attrs | flat)
    if node.attr("kernel_shape")[0] > 1 or depth != known_shape(node.output)[2] or any(deep.get("pads", ())):
        y = rewriter.add(node.op, reshape(rewriter, y, (n, c, depth, product(pooled))), **node.attrs | deep)
    _hand_over(rewriter, node, [y] * len(node.outputs), 4)
    return "It pools each plane at rank 4, and then across the planes."
