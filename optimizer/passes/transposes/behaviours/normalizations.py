"""Normalizations. Over other axes than they allow, `--aggressive` writes them out in simple operators."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import TensorProto

from optimizer.builders.operands import add_with_axes
from optimizer.engine.rewriter import Rewriter
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value
from optimizer.ir.permutation import Perm, identity, moved_axis
from optimizer.passes.transposes.behaviours.axes import AxisAttribute
from optimizer.passes.transposes.behaviours.elementwise import at_rank
from optimizer.passes.transposes.behaviours.spatial import Spatial
from optimizer.passes.transposes.plans import (
    OUTPUT,
    Behaviour,
    Context,
    Plan,
    input_ports,
    output_ports,
    rank_at,
    same_perm,
)
from optimizer.passes.transposes.rearranging import rearrange

_GLOBAL_POOLS = {"GlobalAveragePool": "ReduceMean", "GlobalMaxPool": "ReduceMax"}
_STATISTICS = ("ReduceMean", "Sub", "Mul", "Add", "Sqrt", "Div")


def _cast(rewriter: Rewriter, x: Value, dtype: int) -> Value:
    return x if x.dtype == dtype else rewriter.add("Cast", x, to=dtype)


def _widen(rewriter: Rewriter, x: Value) -> Value:
    """Statistics are kept in float32 at least: float16 squares overflow from 256."""
    return x if x.dtype == TensorProto.DOUBLE else _cast(rewriter, x, TensorProto.FLOAT)


def _over_deviation(rewriter: Rewriter, x: Value, variance: Value, epsilon: float) -> Value:
    padded = rewriter.add("Add", variance, rewriter.constant(epsilon, x.dtype))
    return rewriter.add("Div", x, rewriter.add("Sqrt", padded))


def standardize(rewriter: Rewriter, node: Node, x: Value, axes: Sequence[int], centre: bool = True) -> Value:
    x = _widen(rewriter, x)
    if centre:
        x = rewriter.add("Sub", x, add_with_axes(rewriter, "ReduceMean", x, axes))
    variance = add_with_axes(rewriter, "ReduceMean", rewriter.add("Mul", x, x), axes)
    return _over_deviation(rewriter, x, variance, node.attr("epsilon"))


def scale_and_shift(rewriter: Rewriter, node: Node, x: Value, scale: Value, bias: Value | None) -> Value:
    y = rewriter.add("Mul", x, _cast(rewriter, scale, x.dtype))
    if bias is not None:
        y = rewriter.add("Add", y, _cast(rewriter, bias, x.dtype))
    return _cast(rewriter, y, node.output.dtype)


def _may_write_out(node: Node, context: Context, *ops: str) -> bool:
    plain = len(output_ports(node)) == 1 and node.output.dtype != TensorProto.UNDEFINED
    return context.may_change_operators and plain and context.allows(*ops)


def _trailing(node: Node, perm: Perm) -> tuple[int, list[int]]:
    """The first of the axes that are normalized together, and where they all go."""
    first = moved_axis(node.attr("axis"), identity(len(perm)))
    return first, [perm.index(axis) for axis in range(first, len(perm))]


def _needs_last(count: int) -> Refusal:
    return Refusal(f"normalizes over the last {'axis' if count == 1 else f'{count} axes'}")


class LayerNormalization(Behaviour):
    """RMSNormalization too."""

    def cross(self, node: Node, port: int, perm: Perm, context: Context) -> Plan:
        perm = at_rank(perm, rank_at(node, 0))
        first, places = _trailing(node, perm)
        plan = Plan(same_perm([*input_ports(node), *output_ports(node)], port, perm))
        # Many runtimes take only a scale and bias that have the shape of the normalized axes.
        whole = all(rank_at(node, slot) >= len(places) for slot in input_ports(node))
        if min(places) == first and (whole or places == sorted(places)):
            return plan
        if min(places) == first or not _may_write_out(node, context, *_STATISTICS):
            raise _needs_last(len(places))

        def build(rewriter: Rewriter, inputs: list[Value | None]) -> list[Value]:
            x, scale, bias = (*inputs, None)[:3]
            assert x and scale
            y = standardize(rewriter, node, x, sorted(places), centre=node.op == "LayerNormalization")
            return [scale_and_shift(rewriter, node, y, scale, bias)]

        plan.build, plan.change = build, f"written out over axes {sorted(places)}"
        return plan


class Softmax(Behaviour):
    """LogSoftmax and Hardmax too. Before opset 13 they work on `axis` and all later axes together."""

    def cross(self, node: Node, port: int, perm: Perm, context: Context) -> Plan:
        if context.opset >= 13:
            return AxisAttribute().cross(node, port, perm, context)
        first, places = _trailing(node, perm)
        plan = Plan(same_perm((0, OUTPUT), port, perm))
        # Hardmax gives a tie to the first element, so even the order among those axes counts.
        if min(places) == first and (node.op != "Hardmax" or places == sorted(places)):
            return plan
        parts = ("ReduceMax", "Sub", "Exp", "ReduceSum", "Div", "Log")
        if node.op == "Hardmax" or not _may_write_out(node, context, *parts):
            raise _needs_last(len(places))

        def build(rewriter: Rewriter, inputs: list[Value | None]) -> list[Value]:
            assert inputs[0]
            x = _widen(rewriter, inputs[0])
            shifted = rewriter.add("Sub", x, add_with_axes(rewriter, "ReduceMax", x, sorted(places)))
            powers = rewriter.add("Exp", shifted)
            total = add_with_axes(rewriter, "ReduceSum", powers, sorted(places))
            if node.op == "Softmax":
                y = rewriter.add("Div", powers, total)
            else:
                y = rewriter.add("Sub", shifted, rewriter.add("Log", total))
            return [_cast(rewriter, y, node.output.dtype)]

        plan.build, plan.change = build, f"written out over axes {sorted(places)}"
        return plan


class PerChannel(Behaviour):
    """BatchNormalization, InstanceNormalization and the global pools."""

    def cross(self, node: Node, port: int, perm: Perm, context: Context) -> Plan:
        if node.attr("spatial", 1) == 0 or node.attr("training_mode"):
            raise Refusal("keeps statistics that depend on the order of its axes")
        parts = (_GLOBAL_POOLS[node.op],) if node.op in _GLOBAL_POOLS else _STATISTICS
        if perm[:2] == (0, 1) or len(perm) < 2 or not _may_write_out(node, context, *parts):
            return Spatial().cross(node, port, perm, context)
        spatial = sorted(perm.index(axis) for axis in range(2, len(perm)))

        def along_channels(rewriter: Rewriter, vector: Value) -> Value:
            if vector.shape is None:
                raise Refusal("has a parameter of unknown shape")
            return rearrange(rewriter, vector, (*vector.shape, *[1] * (len(perm) - 1 - perm.index(1))))

        def build(rewriter: Rewriter, inputs: list[Value | None]) -> list[Value]:
            assert inputs[0]
            if node.op in _GLOBAL_POOLS:
                return [add_with_axes(rewriter, _GLOBAL_POOLS[node.op], inputs[0], spatial)]
            scale, bias, *moments = (along_channels(rewriter, v) for v in inputs[1:] if v is not None)
            if moments:
                x = _widen(rewriter, inputs[0])
                mean, variance = (_cast(rewriter, moment, x.dtype) for moment in moments)
                y = _over_deviation(rewriter, rewriter.add("Sub", x, mean), variance, node.attr("epsilon"))
            else:
                y = standardize(rewriter, node, inputs[0], spatial)
            return [scale_and_shift(rewriter, node, y, scale, bias)]

        change = f"written out with its channels on axis {perm.index(1)}"
        return Plan(same_perm((0, OUTPUT), port, perm), change, build=build)
