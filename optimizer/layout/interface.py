"""Changes the layout of the model's inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from optimizer.errors import Refusal
from optimizer.graph import Graph, Value
from optimizer.layout.names import Layout, conversion_name, domain_of, perm_between
from optimizer.layout.regions import Layouts
from optimizer.rewriter import Rewriter
from optimizer.rule import Outcome, rule
from optimizer.transposes.permutation import Perm, inverse


class Port(NamedTuple):
    """An input or output of the model."""

    kind: str
    slot: int
    name: str

    def value(self, graph: Graph) -> Value:
        return (graph.main.inputs if self.kind == "input" else graph.main.outputs)[self.slot]

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


def open_ports(rewriter: Rewriter) -> Iterator[Port]:
    """Those that this run has not changed yet. A weight that is listed as an input is none."""
    main = rewriter.graph.main
    changed = {name for step in rewriter.trace.steps for name in step.io}
    for slot, value in enumerate(main.inputs):
        if value not in rewriter.graph.overridable and value.name not in changed:
            yield Port("input", slot, value.name)
    for slot, info in enumerate(main.proto.output):
        if info.name not in changed:
            yield Port("output", slot, info.name)


def permute_port(rewriter: Rewriter, port: Port, perm: Perm) -> None:
    """Callers get or give transpose(old, perm), and a Transpose inside the model makes up for it."""
    main = rewriter.graph.main
    old = port.value(rewriter.graph)
    listed = [info.name for info in (*main.proto.input, *main.proto.output)]
    if listed.count(port.name) > 1:
        raise Refusal(f"the {port} keeps its layout: the model lists that name twice")
    if port.kind == "output":
        rewriter.anchor = old.producer
        rewriter.permute_output(port.slot, perm, rewriter.add("Transpose", old, perm=perm))
    elif old.shape is None:
        raise Refusal(f"the {port} keeps its layout: it declares no shape; --input-shape gives it one")
    else:
        new = rewriter.permute_input(port.slot, perm)
        rewriter.replace(old, rewriter.add("Transpose", new, perm=inverse(perm)))


def set_all(rewriter: Rewriter) -> None:
    layouts = Layouts.of_graph(rewriter.graph)
    evidence = {port: layouts.evidence(port.value(rewriter.graph)) for port in open_ports(rewriter)}
    for port, found in evidence.items():
        features = {layout: node.label for layout, node in found.items() if domain_of(layout) == "feature"}
        if features or (not found and port.value(rewriter.graph).rank in (4, 5)):
            rewriter.attempt(set_io_layout, None, port, features)


@rule()
def set_io_layout(_: None, rewriter: Rewriter, port: Port, found: dict[Layout, str]) -> Outcome:
    """An image-like input or output takes the layout that --io-layout asks for."""
    if not found:
        return Refusal(f"the {port} keeps its layout: no operator that it reaches tells what that is")
    if len({(layout.index("N"), layout.index("C")) for layout in found}) > 1:
        views = " and ".join(f"{layout} to {label}" for layout, label in found.items())
        reason = f"the {port} keeps its layout, since the operators that it reaches disagree: it is {views}"
        rewriter.remark(set_io_layout.name, reason, notice=True)
        return None
    source = next(iter(found))
    # Only batch and channels move. Which spatial axis is the height is the caller's affair.
    spatial = source.replace("N", "").replace("C", "")
    target = f"NC{spatial}" if rewriter.options.io_layout == "nchw" else f"N{spatial}C"
    if source == target:
        return None
    perm = perm_between(source, target)
    permute_port(rewriter, port, perm)
    return f"Change the {port}, {conversion_name(source, target)}: it is now transposed by {list(perm)}."
