"""Why each remaining Transpose is still there."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from itertools import islice, permutations
from typing import NamedTuple

from optimizer.engine.options import Options
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.trace import RemarkKind, Trace, bytes_moved
from optimizer.ir.graph import Node, Role, Value
from optimizer.ir.permutation import Perm, moves_data
from optimizer.passes.transposes.families import Families, Family
from optimizer.passes.transposes.plans import CHANNELS_FIRST, CHANNELS_LAST, Context
from optimizer.passes.transposes.proposals import Hold, Proposal
from optimizer.passes.transposes.regions import permute_region
from optimizer.passes.transposes.weights import is_weight, stored

# How far a search looks from one Transpose, in operators, and how many holds a reason names.
_REACH = 64
_NAMED = 2
# The layout of a tensor that this perm turns into the one that the other side needs.
_BEFORE = {
    (after, tuple(map(before.index, after))): before
    for pair in zip(CHANNELS_FIRST.values(), CHANNELS_LAST.values(), strict=True)
    for before, after in permutations(pair)
}


@dataclass(frozen=True)
class Remaining:
    node: Node
    bytes: int
    reason: str
    region: tuple[Node, ...]  # the operators around it that a permutation can cross
    above: tuple[Node | str, ...]  # what holds it on the side of its input: nodes, or names of inputs
    below: tuple[Node | str, ...]  # and on the side of its output: nodes, or names of outputs


class _Side(NamedTuple):
    region: list[Node]
    holds: list[Hold]


def _side(families: Families, context: Context, family: Family, member: Value, other: Value) -> _Side:
    """What keeps `member`, and the region attached to it, from taking the layout of `other`."""
    wide: list[Node] = []

    def admits(node: Node, perm: Perm) -> bool:
        # Looking through a very wide node once for each of its inputs would take quadratic time.
        if len(node.inputs) + len(node.outputs) > _REACH:
            wide.append(node)
        return node not in wide

    proposal = Proposal(families, context, admits=admits)
    for _ in islice(proposal.steps(family, family.layout(other), [member]), _REACH):
        if len(proposal.holds) > 2 * _NAMED:
            break
    holds = [hold for hold in proposal.holds if moves_data(hold.value.shape, hold.perm)] or proposal.holds
    holds = holds or [Hold(node, member, "joins it with tensors in this layout", ()) for node in wide]
    if not holds:
        # Nothing blocks this side, so the cause is the Transposes at its other borders.
        links = (link for each in proposal.reached if each is not family for link in each.transposes)
        reason = "would still be needed if the operators between ran permuted"
        holds = [Hold(link, link.output, reason, ()) for link in islice(links, 1)]
    if not holds and proposal.plans:
        last = next(reversed(proposal.plans))
        holds = [Hold(last, member, "would need a Transpose that is no cheaper", ())]
    return _Side(list(proposal.plans), list({hold.node or hold.value: hold for hold in holds}.values()))


def _subject(hold: Hold) -> tuple[Node | str, str]:
    """What the page highlights for a hold, and its name in a sentence."""
    if hold.node is not None:
        return hold.node, f"`{hold.node.label}` ({hold.node.op_type})"
    value = hold.value
    if value.exits and value.producer is not None:
        owner, slot = value.exits[0]
        name = owner.proto.output[slot].name
        where = f" of the body of `{owner.owner.label}`" if owner.owner else ""
        return name, f"the output `{name}`{where}"
    if value.producer is not None:
        return value.producer, f"the output of `{value.producer.label}`, outside this body,"
    return value.name, f"the {'weight' if value.const else 'input'} `{value.name}`"


def _words(side: _Side, other: _Side) -> str:
    clauses = []
    for hold in side.holds[:_NAMED]:
        layouts = (_BEFORE.get((each.needs, hold.perm)) for each in other.holds if hold.node is None)
        layout = next(filter(None, layouts), None)
        clauses.append(f"{_subject(hold)[1]} {f'is {layout}' if layout else hold.reason}")
    return " and ".join(clauses) or "only its sizes are read"


def _lone(node: Node, context: Context) -> Remaining:
    """A Transpose from which no region starts."""
    source = node.input(0)
    if node.role is Role.WRAPPING:
        cause = (
            f"cancels one that the compiler of {context.options.back_end.name} adds, and costs nothing there"
        )
    elif context.options.keeps_layout(node):
        cause = "is named by --keep-layout"
    elif is_weight(source):
        cause = f"transposes the weight `{stored(source).name}`, and a copy would grow the file"
    elif source.shape is None:
        cause = "transposes a tensor of unknown rank"
    else:
        cause = "was not merged with the Transpose before it"
    above = source.producer or source.name
    origin = f"`{source.producer.label}`" if source.producer else f"`{source.name}`"
    outputs = (scope.proto.output[slot].name for scope, slot in node.output.exits)
    below: tuple[Node | str, ...] = (*node.output.consumers, *outputs)
    target = next((f"`{each if isinstance(each, str) else each.label}`" for each in below), "nothing")
    reason = f"`{node.label}` {cause}. It comes from {origin} and feeds {target}."
    return Remaining(node, bytes_moved(node), reason, (), (above,), below)


def _explain(node: Node, families: Families, context: Context) -> Remaining:
    if families.perm_of_link(node) is None or is_weight(node.input(0)):
        return _lone(node, context)
    family = families.of(node.output)
    above = _side(families, context, family, family.root, node.output)
    below = _side(families, context, family, node.output, family.root)
    reason = f"Above, {_words(above, below)}; below, {_words(below, above)}."
    held = (tuple(_subject(hold)[0] for hold in side.holds) for side in (above, below))
    return Remaining(node, bytes_moved(node), reason, (*above.region, *below.region), *held)


def remaining_transposes(trace: Trace, options: Options) -> list[Remaining]:
    """The Transposes of the graph as it is now, most bytes first."""
    graph, position = trace.graph, len(trace.steps)
    if position in trace.remaining:
        return trace.remaining[position]
    context = Context(graph.opset, options, options.aggressive)
    families = cache(lambda scope: Families(scope, options))
    found = [
        _explain(node, families(node.scope), context) for node in graph.nodes() if node.op == "Transpose"
    ]
    found.sort(key=lambda entry: (-entry.bytes, entry.node.position, entry.node.id))
    return trace.remaining.setdefault(position, found)


def remark_on_remaining(rewriter: Rewriter) -> None:
    for entry in remaining_transposes(rewriter.trace, rewriter.options):
        rewriter.remark(permute_region.name, entry.reason, entry.node, kind=RemarkKind.REMAINING)
