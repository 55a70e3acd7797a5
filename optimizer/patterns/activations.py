"""Gelu and hard swish. Both are x · f(x), where f is one operator, the gate, with arithmetic around it."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

from optimizer.ir.graph import Node, Value
from optimizer.ir.view import GraphView
from optimizer.patterns.matcher import Add, Div, Match, Mul, Op, Pattern, Var
from optimizer.patterns.neighbours import row_after, varying

ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Pow")
_TOLERANCE = 1e-3  # within which a compiler takes a constant for the one it expects
_DEEPEST = 6  # nodes in a row


class Gated(NamedTuple):
    x: Value
    head: list[Node]  # from the gate's input back to x
    tail: list[Node]  # from the result back to the gate and x

    @property
    def result(self) -> Value:
        return self.tail[0].output


def gated(gate: Node, view: GraphView) -> Iterator[Gated]:
    """Each subgraph that computes x · f(x) or the like around the gate, whatever its constants.

    The nearest x comes first, and then the earliest result.
    """
    row, argument = endings(gate, view), view.input(gate, 0)
    if argument is None or not any(node.op == "Mul" for node in row):
        return
    for x in dict.fromkeys(_upstream(argument, view, _DEEPEST)):
        if (head := arithmetic(argument, [x], view)) is not None:
            for last in row:
                tail = arithmetic(last.output, [x, gate.output], view)
                if tail and any(x in view.inputs(node) for node in tail):
                    yield Gated(x, head, tail)


def endings(gate: Node, view: GraphView) -> list[Node]:
    """The nodes at which an activation with this gate may end."""
    return row_after(gate, view, ARITHMETIC, ARITHMETIC, ARITHMETIC)


def arithmetic(
    value: Value, of: Collection[Value], view: GraphView, reach: int = _DEEPEST
) -> list[Node] | None:
    """The nodes that compute a value from these others and constants, if nothing else is needed."""
    if value in of:
        return []
    if not reach or (node := value.made_by(*ARITHMETIC)) is None:
        return None
    nodes = [node]
    for operand in varying(node, view):
        if (earlier := arithmetic(operand, of, view, reach - 1)) is None:
            return None
        nodes += earlier
    return nodes


def _upstream(value: Value, view: GraphView, reach: int) -> Iterator[Value]:
    yield value
    if reach and (node := value.made_by(*ARITHMETIC)):
        for operand in varying(node, view):
            yield from _upstream(operand, view, reach - 1)


# A compiler knows a Gelu only in certain spellings.
_X = Var("x")
_GATE = Add(Op("Erf", Div(_X, math.sqrt(2)) | Mul(_X, math.sqrt(0.5))), 1)
PLAIN_GELU = Mul(Mul(_X, _GATE), 0.5) | Mul(Mul(_GATE, 0.5), _X) | Mul(Mul(_X, 0.5), _GATE)


def spelled(gate: Node, view: GraphView, spelling: Pattern) -> Match | None:
    """The activation around the gate, if it has this spelling. Its first node is the one that ends it."""
    matches = (spelling.match(each.result, view, _TOLERANCE, x=each.x) for each in gated(gate, view))
    return next((match for match in matches if match and gate in match.nodes), None)
