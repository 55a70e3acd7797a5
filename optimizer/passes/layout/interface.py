"""Puts the image-like inputs and outputs of the model in the layout that was asked for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.engine.trace import Inputs, RemarkKind, Trace
from optimizer.errors import Refusal
from optimizer.ir.dims import Shape
from optimizer.ir.graph import Node, present
from optimizer.ir.permutation import Perm, inverse, is_identity, moves_data, permuted
from optimizer.passes.layout.names import (
    Layout,
    channels_first,
    channels_last,
    conversion_name,
    domain_of,
    perm_between,
    transposed,
    usual_perms,
)
from optimizer.passes.layout.ports import Port, open_ports, permute_port
from optimizer.passes.layout.regions import Layouts


def set_all(rewriter: Rewriter) -> None:
    for port, found in _image_ports(rewriter):
        told = len(rewriter.trace.remarks)
        if not rewriter.attempt(set_io_layout, None, port, found) and found:
            for remark in rewriter.trace.remarks[told:]:
                if remark.kind is RemarkKind.REFUSAL:  # warn, or callers would assume the new layout
                    reason = f"The {port.kind} `{port.name}` keeps its layout: {remark.reason}."
                    rewriter.remark(set_io_layout.name, reason, notice=True)


def ports_to_change(rewriter: Rewriter) -> list[Port]:
    """Those that are known not to have the layout that was asked for."""
    ports = _image_ports(rewriter)
    return [port for port, found in ports if not all(map(is_identity, _perms(rewriter, port, found)))]


def _image_ports(rewriter: Rewriter) -> Iterator[tuple[Port, Mapping[Layout, Node]]]:
    # Prefer the model as loaded: the operators that implied a layout may be gone by now.
    loaded = Layouts(_needed_at_first(rewriter.trace).items())
    current = Layouts.of_graph(rewriter.graph)
    for port in open_ports(rewriter):
        found = loaded.evidence(port.first) or current.evidence(port.value)
        features = {layout: node for layout, node in found.items() if domain_of(layout) == "feature"}
        if features or (not found and port.value.rank in (4, 5)):
            yield port, features


def _needed_at_first(trace: Trace) -> dict[Node, Inputs]:
    """The nodes of the model before the passes, without the dead ones."""
    needed: set[Node] = set()
    first = trace.at(trace.edits)
    pending = list(first.outputs(trace.graph.main))
    while pending:
        if (node := pending.pop().producer) is not None and node not in needed:
            needed.add(node)
            pending += present(first.nodes[node])
            pending += (value for body in node.bodies for value in first.outputs(body))
    return {node: tuple(inputs) for node, inputs in first.nodes.items() if node in needed}


@rule()
def set_io_layout(_: None, rewriter: Rewriter, port: Port, found: Mapping[Layout, Node]) -> Outcome:
    """An image-like input or output takes the layout that --io-layout asks for."""
    if not found:
        return Refusal(f"the {port} keeps its layout: no operator that it reaches tells what that is")
    perms = _perms(rewriter, port, found)
    if len(set(perms)) > 1:
        views = " and ".join(f"{layout} to {node.label}" for layout, node in found.items())
        reason = f"The {port} keeps its layout, since the operators that it reaches disagree: it is {views}."
        rewriter.remark(set_io_layout.name, reason, notice=True)
        return None
    perm = perms[0]
    if is_identity(perm):
        return None
    permute_port(rewriter, port, perm)
    target = _target(rewriter, len(perm))
    conversion = conversion_name(transposed(target, inverse(perm)), target)
    return f"Change the {port}, {conversion}: it is now transposed by {list(perm)}."


def _target(rewriter: Rewriter, rank: int) -> Layout:
    return channels_first(rank) if rewriter.options.io_layout == "nchw" else channels_last(rank)


def _perms(rewriter: Rewriter, port: Port, found: Mapping[Layout, Node]) -> list[Perm]:
    return [_plainest(port.value.shape, _perm_to(_target(rewriter, len(each)), each)) for each in found]


def _perm_to(target: Layout, source: Layout) -> Perm:
    """The perm that moves only batch and channels, and keeps the spatial axes in their order."""
    spatial = (axis for axis in source if axis not in "NC")
    return perm_between(source, "".join(axis if axis in "NC" else next(spatial) for axis in target))


def _plainest(shape: Shape | None, perm: Perm) -> Perm:
    """Prefer a usual perm that is equivalent to this one, as it may be with axes of size 1."""
    if shape is None or len(shape) != len(perm):
        return perm
    for plain in usual_perms(len(perm)):
        result = permuted(shape, plain)
        if result == permuted(shape, perm) and not moves_data(result, permuted(inverse(plain), perm)):
            return plain
    return perm
