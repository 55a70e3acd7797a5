"""Normalizations. Over other axes than they allow, `--aggressive` writes them out in simple operators."""

from __future__ import annotations

from onnx import TensorProto

from optimizer.builders.decompositions.norms import (
    GLOBAL_POOLS,
    HALVES,
    deviation,
    scale_and_shift,
    softmax,
    standardize,
)
from optimizer.builders.formulas import cast, widened
from optimizer.builders.operands import add_with_axes
from optimizer.engine.rewriter import Rewriter
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value
from optimizer.ir.permutation import Perm, identity, moved_axis
from optimizer.passes.transposes.behaviours.axes import axis_attribute
from optimizer.passes.transposes.behaviours.elementwise import at_rank
from optimizer.passes.transposes.behaviours.spatial import spatial_operator
from optimizer.passes.transposes.plans import (
    OUTPUT,
    Context,
    Plan,
    input_ports,
    output_ports,
    rank_at,
    same_perm,
)
from optimizer.passes.transposes.rearranging import rearrange

_STATISTICS = ("ReduceMean", "Sub", "Mul", "Add", "Sqrt", "Div")


def _may_write_out(node: Node, context: Context, *ops: str) -> bool:
    plain = len(output_ports(node)) == 1 and node.output.dtype != TensorProto.UNDEFINED
    return context.may_change_operators and plain and context.allows(*ops)


def _trailing(node: Node, perm: Perm) -> tuple[int, list[int]]:
    """The first of the axes that are normalized together, and where they all go."""
    first = moved_axis(node.attr("axis"), identity(len(perm)))
    return first, [perm.index(axis) for axis in range(first, len(perm))]


def _needs_last(count: int) -> Refusal:
    return Refusal(f"normalizes over the last {'axis' if count == 1 else f'{count} axes'}")


def layer_norm(node: Node, port: int, perm: Perm, context: Context) -> Plan:
    """RMSNormalization too."""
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
        y = standardize(rewriter, node, x, sorted(places))
        return [scale_and_shift(rewriter, node, y, scale, bias)]

    plan.build, plan.change = build, f"written out over axes {sorted(places)}"
    return plan


def softmax_like(node: Node, port: int, perm: Perm, context: Context) -> Plan:
    """LogSoftmax and Hardmax too. Before opset 13 they work on `axis` and all later axes together."""
    if context.opset >= 13:
        return axis_attribute(node, port, perm, context)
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
        return [softmax(rewriter, node, inputs[0], sorted(places))]

    plan.build, plan.change = build, f"written out over axes {sorted(places)}"
    return plan


def per_channel(node: Node, port: int, perm: Perm, context: Context) -> Plan:
    """BatchNormalization, InstanceNormalization and the global pools."""
    if node.attr("spatial", 1) == 0 or node.attr("training_mode"):
        raise Refusal("keeps statistics that depend on the order of its axes")
    parts = (GLOBAL_POOLS[node.op],) if node.op in GLOBAL_POOLS else _STATISTICS
    if perm[:2] == (0, 1) or len(perm) < 2 or not _may_write_out(node, context, *parts):
        return spatial_operator(node, port, perm, context)
    spatial = sorted(perm.index(axis) for axis in range(2, len(perm)))

    def along_channels(rewriter: Rewriter, vector: Value) -> Value:
        if vector.shape is None:
            raise Refusal("has a parameter of unknown shape")
        return rearrange(rewriter, vector, (*vector.shape, *[1] * (len(perm) - 1 - perm.index(1))))

    def build(rewriter: Rewriter, inputs: list[Value | None]) -> list[Value]:
        assert inputs[0]
        if node.op in GLOBAL_POOLS:
            return [add_with_axes(rewriter, GLOBAL_POOLS[node.op], inputs[0], spatial)]
        scale, bias, *moments = (along_channels(rewriter, v) for v in inputs[1:] if v is not None)
        if moments:
            x = widened(rewriter, inputs[0], HALVES)
            mean, variance = (cast(rewriter, moment, x.dtype) for moment in moments)
            y = rewriter.add("Div", rewriter.add("Sub", x, mean), deviation(rewriter, node, variance))
        else:
            y = standardize(rewriter, node, inputs[0], spatial)
        return [scale_and_shift(rewriter, node, y, scale, bias)]

    change = f"written out with its channels on axis {perm.index(1)}"
    return Plan(same_perm((0, OUTPUT), port, perm), change, build=build)
