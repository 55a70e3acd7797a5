"""What must stay in float32, by the measured ranges and by how the graph uses its values.

The ranges tell only of the inputs that were seen. So limits have headroom, and what is known to fail on
other inputs is kept whatever was measured. A reason holds no measured value, since reasons are shared.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from optimizer.algorithms import clusters, reachable
from optimizer.engine.rewriter import Rewriter
from optimizer.errors import Refusal
from optimizer.ir import traits
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.operands import integers, number
from optimizer.ir.schemas import DEQUANTIZE
from optimizer.ir.tensor import Tensor, item_size
from optimizer.ir.types import ALL_FLOATS, INTEGERS
from optimizer.passes.precision.operators import (
    QUANTIZERS,
    RESIZES,
    SAMPLERS,
    Slots,
    computes_in_single,
    half_slots,
    is_large_weight,
    is_single,
    narrows,
    operator_of,
    widens,
)
from optimizer.shapes.intervals import Interval

LARGEST, SMALLEST = 65504.0, 2.0**-14  # of float16's normal numbers
HEADROOM, MADE_UP_HEADROOM = 4, 16
ROUNDED = "rounding to whole numbers"  # a cause that gives way to a tolerance
_MASK = LARGEST / 2  # the sum of two such constants overflows
_CANCELLED = 64  # a result so many times smaller than its operands has lost 6 of its 11 bits

_SUMS = {"Add", "Sub", "Sum", "Mean"}
_AVERAGES = {"ReduceMean", "ReduceSum", "AveragePool", "GlobalAveragePool"}
_PASSING = (traits.SELECTING - {"Clip", "Relu"}) | _SUMS | {"Abs", "Div", "Mul", "Neg"}
_KEEPING_SIZE = traits.SELECTING | _SUMS | _AVERAGES | {"Abs", "Neg", "Reciprocal"}
_ROOTS = traits.MOVING | {"Pow", "Reciprocal", "Sqrt"}
_ROUNDING = {"Ceil", "Floor", "Mod", "OneHot", "Range", "Round"}
_PERIODIC = {"Cos", "Sin", "Tan"}
_ACCUMULATING = {"CumSum", "ReduceL1", "ReduceProd", "ReduceSum", "ReduceSumSquare"}
_HIDDEN_SQUARES = {"GlobalLpPool", "LpNormalization", "LpPool", "LRN", "ReduceL2", "ReduceSumSquare"}
_HIDDEN_SQUARES |= {f"{kind}Normalization" for kind in ("Group", "Instance", "Layer", "MeanVariance", "RMS")}


class Reason(NamedTuple):
    cause: str  # to follow "12 for", where the summary counts them
    sentence: str  # to follow "it stays in float32, since"


class Risks:
    def __init__(
        self, rewriter: Rewriter, ranges: Mapping[Value, Interval], named: Mapping[Node, str]
    ) -> None:
        self.slots: dict[Node, Slots] = {}  # of the nodes that have a float16 form, producers first
        self.kept: dict[Node, Reason] = {}
        self.exact: set[Value] = set()  # constants that may not even be stored in float16
        self._rewriter, self._ranges = rewriter, dict(ranges)
        self._is_made_up = rewriter.options.inputs is None
        self._headroom = MADE_UP_HEADROOM if self._is_made_up else HEADROOM
        self._nodes = rewriter.graph.sorted_nodes()
        self._bodies = {v: body for node in self._nodes for body in node.bodies for v in body.inputs}
        self._mixed = self._spread([n.output for n in self._nodes if _mixes(n)], lambda *_: True)

        for node, name in named.items():
            self.keep(node, Reason("--keep-float32", f"--keep-float32 names {name}"), exactly=True)
        self._keep_unconvertible()
        self._keep_islands()
        self._keep_masks()
        for node in self._nodes:
            self._keep_constants(node)
            self._keep_out_of_range(node)
        self._keep_counts()
        self._keep_loop_state()
        self._keep_before_jumps()
        for node in self.slots:
            self._keep_squares(node)
            self._keep_steep(node)
            self._keep_cancellation(node)
            if any(self._range(value) is None for value in self.slots[node].values(node)):
                self.keep(node, Reason("lack of values", "the inputs gave it no finite value to judge by"))
        for weight in sorted(filter(is_large_weight, self.exact), key=lambda value: value.id):
            self.keep_value(weight, Reason("shared weights", f"another node needs {weight.name} in float32"))

    def keep(self, node: Node, reason: Reason, exactly: bool = False) -> None:
        """The first reason counts. With `exactly`, its weights are not rounded either."""
        if computes_in_single(node):
            self.kept.setdefault(node, reason)
            self.exact.update(value for value in present(node.inputs) if exactly and value.const)

    def keep_value(self, value: Value, reason: Reason, for_readers: Reason | None = None) -> None:
        """No node may round it: neither the one that makes it, nor one that reads it."""
        if value.const:
            self.exact.add(value)
        elif value.producer:
            self.keep(value.producer, reason)
        for reader in value.consumers:
            self.keep(reader, for_readers or reason)

    def _range(self, value: Value) -> Interval | None:
        tensor = value.const or self._rewriter.graph.overridable.get(value)
        if value not in self._ranges and tensor is not None and is_single(value):
            self._ranges[value] = _finite_range(tensor)
        return self._ranges.get(value)

    def _reach(self, value: Value) -> float:
        return found.reach if (found := self._range(value)) else 0

    def _sources(self, value: Value) -> list[Value]:
        """The values whose elements it is computed from, across the borders of bodies too."""
        node = self._bodies[value].owner if value in self._bodies else value.producer
        if node is None or value.const or node.op in traits.IGNORING_VALUES:
            return []
        return [*present(node.inputs), *(each for body in node.bodies for each in body.outputs)]

    def _spread(self, starts: Iterable[Value], passes: Callable[[Node, set[Value]], bool]) -> set[Value]:
        """The starts, and the results of the nodes that read one and pass it on."""
        found = set(starts)
        for node in self._nodes:
            if node.outputs and not found.isdisjoint(self._sources(node.output)) and passes(node, found):
                found.update(node.outputs)
        return found

    def _keep_all(self, values: set[Value], reason: Reason) -> None:
        for value in sorted(filter(is_single, values), key=lambda value: value.id):
            self.keep_value(value, reason)

    def _keep_unconvertible(self) -> None:
        for node in filter(computes_in_single, self._nodes):
            if operator_of(node) in QUANTIZERS or any(
                value.made_by(*DEQUANTIZE) for value in present(node.inputs)
            ):
                self.keep(node, Reason("quantization", "it belongs to a quantized part"), exactly=True)
                continue
            for value in present(node.inputs) if node.scope.is_sealed else ():
                self.keep_value(
                    value, Reason("lack of a float16 form", "an unknown operator's body reads it")
                )
            try:
                self.slots[node] = half_slots(node, self._rewriter.opset)
            except Refusal as refusal:
                # A foreign operator may need its weights as initializers.
                is_foreign = not node.is_standard and node.function is None
                self.keep(node, Reason("lack of a float16 form", refusal.reason), exactly=is_foreign)

    def _keep_islands(self) -> None:
        """A model in float16 leaves it for a few nodes only where its author knew of a need."""
        singles = [node for node in self._nodes if computes_in_single(node)]
        for island in clusters(singles, lambda n: [v for v in (*n.inputs, *n.outputs) if _is_computed(v)]):
            is_entered = any(v.producer and widens(v.producer) for n in island for v in present(n.inputs))
            is_left = any(narrows(reader) for n in island for v in n.outputs for reader in v.consumers)
            for node in island if is_entered and is_left and not any(map(_mixes, island)) else ():
                self.keep(node, Reason("the model's own Casts", "the model itself leaves float16 for it"))

    def _keep_masks(self) -> None:
        """The inputs that were seen may have masked nothing."""

        def passes(node: Node, found: set[Value]) -> bool:
            if node.op in ("Div", "Gemm"):
                return node.optional(0 if node.op == "Div" else 2) in found
            return node.op in _PASSING and node.op != "Min"

        constants = {v for node in self._nodes for v in present(node.inputs) if v.const and is_single(v)}
        fills = {value for value in constants if self._reach(value) > _MASK and not _is_bound(value)}
        fills.update(
            node.output
            for node in self._nodes
            if node.op == "ConstantOfShape" and is_single(node.output)
            if isinstance(fill := node.attr("value"), Tensor) and _finite_range(fill).reach > _MASK
        )
        fills.update(self._added_to_scores())
        sentence = "it can meet a number that is too large for float16, such as the fill of a mask"
        self._keep_all(self._spread(fills, passes), Reason("masks and large constants", sentence))

    def _added_to_scores(self) -> Iterator[Value]:
        """The inputs that are added to the result of a layer just before a Softmax: the caller's masks."""
        for node in self._nodes:
            add = node.input(0).made_by("Add") if node.op == "Softmax" else None
            if add and len(others := [v for v in present(add.inputs) if v not in self._mixed]) == 1:
                roots = reachable(
                    others, lambda v: self._sources(v) if v.made_by("Add", *traits.MOVING) else ()
                )
                yield from (value for value in roots if value.producer is None and _is_computed(value))

    def _keep_constants(self, node: Node) -> None:
        op = operator_of(node)
        if op == "Clip" and 0 < node.attr("min", 0) < SMALLEST:
            self._keep_epsilon(node)
        for slot, value in enumerate(node.inputs):
            if (
                value is None
                or not value.const
                or not is_single(value)
                or not 0 < self._reach(value) < SMALLEST
            ):
                continue
            if op in ("Add", "Clip", "Max", "Sub") and value.const.size == 1:
                self._keep_epsilon(node)
            elif op not in _SUMS and not (slot == 2 and op in traits.LAYERS | _HIDDEN_SQUARES):  # no bias
                self.keep_value(value, Reason("underflow", f"{value.name} would be subnormal in float16"))

    def _keep_epsilon(self, node: Node) -> None:
        """An epsilon is there for inputs on which the rest is as small, and roots and quotients follow."""
        reason = Reason("epsilons", f"float16 would lose the epsilon of {node.label}")
        for value in reachable([node.output], lambda v: (n.output for n in v.consumers if n.op in _ROOTS)):
            self.keep_value(value, reason)

        def averaged(value: Value) -> list[Value]:
            return self._sources(value) if value.made_by("Sqrt", *_AVERAGES, *traits.REARRANGING) else []

        for value in reachable(present(node.inputs), averaged):
            if (maker := value.producer) and (
                averaged(value) or _squares(maker) or maker.op in _HIDDEN_SQUARES
            ):
                self.keep(maker, reason)

    def _keep_out_of_range(self, node: Node) -> None:
        inputs = [value for value in present(node.inputs) if value.producer is None]
        for value in filter(_is_computed, (*inputs, *node.outputs)):
            reach = self._reach(value)
            if reach > LARGEST:
                cause, fault = "overflow", "overflows float16"
            elif reach * self._headroom > LARGEST:
                cause, fault = "overflow", f"would overflow float16 at {self._headroom} times its size"
            elif 0 < reach < SMALLEST * self._headroom and not _is_only_added(value):
                cause, fault = "underflow", "is so small that it may underflow float16"
            else:
                continue
            self.keep_value(value, Reason(cause, f"its result {fault}"), Reason(cause, f"its input {fault}"))

    def _keep_counts(self) -> None:
        """Sizes, positions and sums over an open axis grow with the inputs. float16 counts to 2048."""

        def is_count(node: Node) -> bool:
            if node.op != "Cast" or (source := node.input(0)).dtype not in INTEGERS:
                return node.op == "Range"
            is_mask = self._reach(node.output) <= 1 and source.content is None
            return item_size(source.dtype) > 1 and not is_mask

        def passes(node: Node, found: set[Value]) -> bool:
            others = [v for v in present(node.inputs) if _is_computed(v) and v not in found]
            is_scaled = node.op in ("Div", "Mul") and not others and self._reach(node.output) <= 1
            if is_scaled and node.output.content is None and (node.output.rank or 0) > 1:
                return False  # samples of sound or pixels, brought to their usual range
            return node.op in traits.SELECTING or (node.op in _PASSING and not others)

        counts = [node.output for node in self._nodes if is_count(node) and is_single(node.output)]
        sentence = "it computes with whole numbers or sizes, which float16 holds only up to 2048"
        self._keep_all(self._spread(counts, passes), Reason("indices and sizes", sentence))
        for node in self.slots:
            if node.op in _ACCUMULATING and _runs_over_open_axis(node):
                sentence = f"the sum of {node.label} grows with a size that is open"
                self.keep_value(node.output, Reason("overflow", sentence))

    def _keep_loop_state(self) -> None:
        """What a loop hands on and adds to grows, and gathers errors, with the number of its turns."""
        for body in dict.fromkeys(self._bodies.values()):
            onward = reachable(body.inputs, lambda v: (n.output for n in v.consumers if n.op in _PASSING))
            back = reachable(body.outputs, lambda v: self._sources(v) if v.made_by(*_PASSING) else ())
            for value in set(onward).intersection(back):
                if value.producer and value.producer.scope is body:
                    self.keep(value.producer, Reason("the state of loops", "a loop carries its result along"))

    def _keep_before_jumps(self) -> None:
        """A Floor or an index makes a whole step of any error, so all before it is kept.

        A comparison, or a choice of the largest, only chooses between near-equals. There, and given a
        tolerance, the layers before it are left to the measurement.
        """
        is_strict = self._rewriter.options.tolerance is None
        done: dict[bool, set[Value]] = {False: set(), True: set()}
        jumps = [(node, operands) for node in self._nodes if (operands := _jumping_operands(node))]
        for node, operands in sorted(jumps, key=lambda jump: not _rounds(jump[0])):
            is_whole = is_strict and _rounds(node)
            cause = ROUNDED if _rounds(node) else "comparisons and positions"
            reason = Reason(cause, f"{node.label} can make a whole step of a rounding error")
            if node.op in _PERIODIC:
                reason = Reason(cause, f"{node.label} needs all the digits of its angle")
            if operator_of(node) not in RESIZES:  # whose scales have a type of their own
                self.keep(node, reason)
            while operands:
                if (value := operands.pop()) in done[is_whole] or value.dtype not in ALL_FLOATS:
                    continue
                done[is_whole].add(value)
                if value.const:
                    self.exact.update([value] if is_whole or not is_large_weight(value) else ())
                elif is_whole or not self._joins_layers(value):
                    operands += self._sources(value)
                    if value.producer:
                        self.keep(value.producer, reason)

    def _joins_layers(self, value: Value) -> bool:
        """Whether it is the result of a layer, or joins several such, as a residual stream does."""
        if (node := value.producer) is None:
            return False
        is_join = len(self._mixed.intersection(self._sources(value))) > 1
        has_weights = any(map(is_large_weight, present(node.inputs)))
        return _mixes(node) or has_weights or (is_join and node.op in _SUMS | {"Concat"})

    def _keep_squares(self, node: Node) -> None:
        hides = operator_of(node) in _HIDDEN_SQUARES and node.attr("stash_type") != TensorProto.FLOAT
        if not hides and not _squares(node):
            return
        is_rooted = hides and node.op != "ReduceSumSquare"
        large = [] if is_rooted else list(reachable([node.output], _as_large))
        is_summed = any(operator_of(n) in _AVERAGES | {"Pow", "Sqrt"} for v in large for n in v.consumers)
        if self._is_made_up and (hides or is_summed):
            reason = Reason("sums of squares", "a sum of squares can overflow on other than made-up inputs")
        elif (self._reach(node.input(0)) * HEADROOM) ** 2 > LARGEST:
            reason = Reason("overflow", f"the squares in {node.label} may overflow float16")
        else:
            return
        self.keep(node, reason)
        for value in large:
            self.keep_value(value, reason)

    def _keep_steep(self, node: Node) -> None:
        if node.op == "Log":
            sentence = f"a value that underflows would make {node.label} infinite"
            self.keep_value(node.input(0), Reason("underflow", sentence))
        elif node.op in ("Cosh", "Exp", "Sinh") and (found := self._range(node.input(0))):
            if (found.high if node.op == "Exp" else found.reach) * HEADROOM > math.log(LARGEST):
                sentence = f"{node.label} would overflow float16 on a slightly larger input"
                self.keep_value(node.output, Reason("overflow", sentence))
        elif node.op in ("Div", "Reciprocal") and (found := self._range(divisor := node.input(-1))):
            least = max(found.low, -found.high)
            if not divisor.const and 0 < least < SMALLEST * self._headroom:
                sentence = f"the divisor of {node.label} may underflow float16"
                self.keep_value(divisor, Reason("underflow", sentence))

    def _keep_cancellation(self, node: Node) -> None:
        if node.op not in _SUMS or not (least := self._reach(node.output) * _CANCELLED):
            return

        def large(values: Iterable[Value]) -> list[Value]:
            return [value for value in values if is_single(value) and self._reach(value) > least]

        reason = Reason("cancellation", f"{node.label} cancels the leading digits of its operands")
        for value in reachable(large(present(node.inputs)), lambda v: large(self._sources(v))):
            self.keep(node, reason)
            if value.const:
                self.exact.add(value)
            elif value.producer:
                self.keep(value.producer, reason)


def _finite_range(tensor: Tensor) -> Interval:
    low, high = math.inf, -math.inf
    for (block,) in tensor.blocks():
        ends = block.min(initial=math.inf), block.max(initial=-math.inf)
        if not np.isfinite(ends).all():
            finite = block[np.isfinite(block)]
            ends = finite.min(initial=math.inf), finite.max(initial=-math.inf)
        low, high = min(low, float(ends[0])), max(high, float(ends[1]))
    return Interval(low, high) if low <= high else Interval(0, 0)


def _is_computed(value: Value | None) -> bool:
    return value is not None and is_single(value) and not value.const


def _is_bound(constant: Value) -> bool:
    """A bound that stands for none, and does the same as an infinity."""
    limit = number(constant) or 0
    roles = [("Clip", 2), ("Min", 0), ("Min", 1)] if limit > 0 else [("Clip", 1), ("Max", 0), ("Max", 1)]
    return abs(limit) > 1e30 and all((node.op, slot) in roles for node, slot in constant.uses)


def _is_only_added(value: Value) -> bool:
    """Then it is either lost in the sum in any type, or the sum is as small, and is kept for that."""
    return (
        not value.is_output
        and all(node.op in _SUMS for node in value.consumers)
        and not value.made_by(*_SUMS)
    )


def _mixes(node: Node) -> bool:
    """Whether it is a layer. An outer product, as of positions and frequencies, is none."""
    is_outer = node.op == "MatMul" and (node.input(0).shape or ())[-1:] == (1,)
    return operator_of(node) in traits.COMPUTE and not is_outer


def _squares(node: Node) -> bool:
    if node.op == "Pow":
        return (number(node.input(1)) or 0) >= 2
    return node.op == "Mul" and node.input(0) is node.input(1)


def _as_large(value: Value) -> Iterator[Value]:
    """The results that grow with it, or shrink as much."""
    for node in value.consumers:
        is_scaled = node.op in ("Div", "Mul") and any(each.const for each in present(node.inputs))
        if is_scaled or operator_of(node) in _KEEPING_SIZE:
            yield from filter(is_single, node.outputs)


def _rounds(node: Node) -> bool:
    return node.op in _ROUNDING or (node.op == "Cast" and node.attr("to") in INTEGERS)


def _jumping_operands(node: Node) -> list[Value]:
    op, operands = operator_of(node), present(node.inputs)
    if op in (*RESIZES, *SAMPLERS):
        return list(filter(is_single, operands[1:] if op in RESIZES else operands[1:2]))
    is_cast = op == "Cast" and node.attr("to") not in ALL_FLOATS
    has_indices = op in ("MaxPool", "TopK") and any(value.is_used for value in node.outputs[1:])
    jumps = op in traits.STEPPING or op in _PERIODIC or op not in traits.KNOWN or is_cast or has_indices
    return [value for value in operands if jumps and is_single(value)]


def _runs_over_open_axis(node: Node) -> bool:
    shape, axes = node.input(0).shape, integers(node, "axes", 1)
    if shape is None or axes is None:
        return True
    return not all(isinstance(shape[axis], int) for axis in axes or range(len(shape)))
