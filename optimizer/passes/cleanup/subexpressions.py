"""Nodes that compute what an earlier node has computed already."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from onnx import TensorProto

from optimizer.algorithms import clusters
from optimizer.builders.tally import operators
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.ir.calls import exact_key
from optimizer.ir.graph import Node, Role, Scope, Value, present
from optimizer.ir.operands import is_pure
from optimizer.ir.tensor import KEPT_BYTES
from optimizer.ir.traits import COMMUTATIVE, VARIADIC

_UNORDERED = COMMUTATIVE - VARIADIC


def merge_all(rewriter: Rewriter, nodes: list[Node]) -> None:
    """One step for each repeated stretch of the graph, and one for all repeated arithmetic on sizes."""
    originals = _find_repeats(nodes)

    def ties(node: Node) -> Iterator[Hashable]:
        yield from (node, originals[node])
        yield from (value.producer for value in present(node.inputs) if value.producer in originals)
        if _computes_sizes(node):
            yield "sizes"

    for repeats in clusters(list(originals), ties):
        pairs = [(node, originals[node]) for node in repeats if node.alive and originals[node].alive]
        if pairs:
            rewriter.attempt(merge_common_subexpressions, pairs[0][0], pairs)


@rule()
def merge_common_subexpressions(node: Node, rewriter: Rewriter, pairs: list[tuple[Node, Node]]) -> Outcome:
    """The same operator on the same inputs is computed once. Random and foreign operators never are."""
    for repeat, original in pairs:
        rewriter.match(original)
        rewriter.anchor = repeat
        rewriter.replace(repeat, *original.outputs)
    if len(pairs) == 1:
        return f"{node.label} repeats {pairs[0][1].label}, so its users read that result instead."
    kinds = operators(repeat for repeat, _ in pairs)
    return f"{len(pairs):,} nodes ({kinds}) repeat earlier ones, so each result is now computed once."


def _computes_sizes(node: Node) -> bool:
    return node.output.dtype == TensorProto.INT64 and node.output.rank in (0, 1)


def _find_repeats(nodes: list[Node]) -> dict[Node, Node]:
    """Maps each node to an equal earlier one that is visible from its scope, producers first."""
    originals: dict[Node, Node] = {}
    equals: dict[Value | None, Value] = {}
    firsts: dict[Hashable, Node] = {}
    seen: dict[Node, dict[Hashable, dict[Scope, Node]]] = {}

    for node in nodes:
        inputs = [
            v.const.fingerprint() if v and v.const and v.const.nbytes <= KEPT_BYTES else equals.get(v, v)
            for v in node.inputs
        ]
        # Operator and inputs alone make most nodes unique, so attributes are compared only on a match.
        key = (node.op, frozenset(inputs) if node.op in _UNORDERED else tuple(inputs))
        if (first := firsts.setdefault(key, node)) is node or not _may_be_merged(node):
            continue
        if first not in seen:
            seen[first] = {_settings(first): {first.scope: first}} if _may_be_merged(first) else {}
        by_scope = seen[first].setdefault(_settings(node), {})
        scope = node.scope
        while scope not in by_scope and scope.owner is not None:
            scope = scope.owner.scope
        if scope in by_scope:
            originals[node] = by_scope[scope]
            equals.update(zip(node.outputs, by_scope[scope].outputs, strict=True))
        else:
            by_scope[node.scope] = node
    return originals


def _may_be_merged(node: Node) -> bool:
    if not is_pure(node) or node.op in ("Constant", "Identity"):
        return False
    # An output would need an Identity, which older opsets lack for sequences and optionals.
    return not any(value.is_output and not value.dtype for value in node.outputs)


def _settings(node: Node) -> Hashable:
    return (
        node.role is Role.WRAPPING,
        frozenset((k, exact_key(v)) for k, v in node.attrs.items() if v != node.defaults.get(k)),
        tuple(bool(value.name) for value in node.outputs),
    )
