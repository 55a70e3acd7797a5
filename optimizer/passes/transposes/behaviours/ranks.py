"""Operators that drop axes, or put others in their place."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import TensorProto

from optimizer.errors import Refusal
from optimizer.ir.graph import Node
from optimizer.ir.permutation import Perm, identity, moved_axis, widened, without
from optimizer.passes.transposes.behaviours.axes import swaps_matrices
from optimizer.passes.transposes.behaviours.operands import axes_change, int_constant, moved_axes
from optimizer.passes.transposes.plans import OUTPUT, Context, Plan, rank_at, same_perm


def _dropping(node: Node, port: int, perm: Perm, axes: Sequence[int]) -> dict[int, Perm]:
    """The perms of an operator whose output lacks these axes of its input."""
    rank = rank_at(node, 0)
    dropped = {moved_axis(axis, identity(rank)) for axis in axes}
    same_perm((0, OUTPUT), port, perm)
    whole = perm if port == 0 else widened(perm, dropped)
    return {0: whole, OUTPUT: without(whole, dropped)}


def reducing(node: Node, port: int, perm: Perm, context: Context) -> Plan:
    """The axes are an attribute, or from some opset on an input."""
    given = node.optional(1)
    single = node.attr("axis")
    axes = given.ints() if given is not None else node.attr("axes", () if single is None else [single])
    if node.attr("keepdims") or (axes is not None and not axes and node.attr("noop_with_empty_axes")):
        plan = Plan(same_perm((0, OUTPUT), port, perm))
    elif axes is None:
        raise Refusal("drops axes that are known only at run time")
    else:
        plan = Plan(_dropping(node, port, perm, axes or range(rank_at(node, 0))))
    perm = plan.perms[0]
    if given is not None and axes is None:
        plan.operands[1] = moved_axes(given, perm)
    elif not axes:
        return plan
    elif given is not None:
        plan.operands[1] = int_constant(sorted(moved_axis(axis, perm) for axis in axes))
    elif single is None:
        plan.attrs["axes"] = sorted(moved_axis(axis, perm) for axis in axes)
    else:
        plan.attrs["axis"] = moved_axis(single, perm)
    plan.change = axes_change(axes, perm)
    return plan


def det(node: Node, port: int, perm: Perm, context: Context) -> Plan:
    perms = _dropping(node, port, perm, (-2, -1))
    swaps_matrices(perms[0])
    return Plan(perms)


def gather(node: Node, port: int, perm: Perm, context: Context) -> Plan:
    """The axes of the indices take the place of one axis of the data, so they travel together."""
    if node.output.dtype == TensorProto.STRING:
        raise Refusal("picks strings, which onnxruntime gets right only along the last axis")
    rank, width = rank_at(node, 0), rank_at(node, 1)
    axis = moved_axis(node.attr("axis"), identity(rank))
    block = range(axis, axis + width)
    if port == 0:
        data, indices = perm, identity(width)
    elif port == 1:
        data, indices = identity(rank), perm
    elif not width:
        data, indices = widened(perm, [axis]), ()
    else:
        places = [perm.index(a) for a in block]
        if max(places) - min(places) >= width:
            raise Refusal("keeps the axes of its indices together")
        data, indices = without(perm, block[1:]), tuple(a - axis for a in perm if a in block)
    output: list[int] = []
    for a in data:
        output += [axis + i for i in indices] if a == axis else [a if a < axis else a + width - 1]
    perms = {0: data, 1: indices, OUTPUT: tuple(output)}
    return Plan(perms, axes_change([axis], data), {"axis": data.index(axis)})


def one_hot(node: Node, port: int, perm: Perm, context: Context) -> Plan:
    axis = moved_axis(node.attr("axis"), identity(rank_at(node, 0) + 1))
    same_perm((0, OUTPUT), port, perm)
    whole = widened(perm, [axis]) if port == 0 else perm
    perms = {0: without(whole, [axis]), OUTPUT: whole}
    return Plan(perms, axes_change([axis], whole), {"axis": whole.index(axis)})


def indexed_slices(node: Node, port: int, perm: Perm, context: Context) -> Plan:
    """GatherND and ScatterND. Only the axes that no index reaches can be permuted."""
    shape = node.input(1).shape
    if port == 1 or not shape or not isinstance(shape[-1], int):
        raise Refusal("addresses elements by their coordinates")
    free = rank_at(node, 0) - shape[-1] - node.attr("batch_dims", 0)
    lead = len(perm) - free
    if perm[:lead] != identity(lead):
        raise Refusal("addresses its leading axes by their coordinates")
    tail = without(perm, range(lead))
    ports = (0, 2, OUTPUT) if node.op == "ScatterND" else (0, OUTPUT)
    return Plan({each: widened(tail, range(rank_at(node, each) - free)) for each in ports})
