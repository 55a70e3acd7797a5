"""Refuses a step that leaves a form which onnxruntime's optimizer gets wrong, where there was none."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from optimizer.engine.trace import Change
from optimizer.engine.tracker import Tracker, nodes_at, touched
from optimizer.errors import Refusal
from optimizer.ir.graph import Graph, Node
from optimizer.ir.view import GraphView
from optimizer.targets.onnxruntime.hazards import HAZARDS, Hazard, Risk, View, inlined_op

_BY_ROOT = {op: [each for each in HAZARDS if op in each.roots] for hazard in HAZARDS for op in hazard.roots}


class Finding(NamedTuple):
    risks: dict[Hazard, Risk]
    view: View  # only a change in what it looked at can change the risks


class HazardGuard:
    """Knows the forms that the graph has. A step may move one, but not add one or make it more certain."""

    def __init__(self, graph: Graph) -> None:
        self._opset = graph.opset
        self._risks: dict[Node, dict[Hazard, Risk]] = {}
        self._tracker: Tracker[Node] = Tracker()
        self.accept({node: self._examine(node) for node in graph.nodes() if inlined_op(node) in _BY_ROOT})

    def review(self, changes: Sequence[Change]) -> dict[Node, Finding]:
        """The findings that these changes, which the graph shows already, may have altered."""
        facts = touched(changes, GraphView(self._opset))
        roots = {node for node in nodes_at(facts) if inlined_op(node) in _BY_ROOT}
        roots |= self._tracker.affected(facts)
        return {node: self._examine(node) for node in sorted(roots, key=lambda node: node.id)}

    def check(self, findings: dict[Node, Finding]) -> None:
        for hazard in HAZARDS:
            now = [(each.risks[hazard], node) for node, each in findings.items() if hazard in each.risks]
            if not now:
                continue
            before = {node: self._risks.get(node, {}).get(hazard, Risk.NONE) for node in findings}
            # The worst is held against the worst of before, and so on down.
            now.sort(key=lambda pair: (-pair[0], -before[pair[1]]))
            for (risk, node), allowed in zip(now, sorted(before.values(), reverse=True), strict=False):
                if risk > allowed:
                    form = hazard.form.format(f"a {node.op_type}" if node not in self._risks else node.label)
                    raise Refusal(f"it would leave {form}, where onnxruntime's optimizer {hazard.fault}")

    def accept(self, findings: dict[Node, Finding]) -> None:
        for root, finding in findings.items():
            self._risks[root] = finding.risks
            self._tracker.watch(root, finding.view.seen)

    def _examine(self, node: Node) -> Finding:
        view = View(self._opset)
        risks = ((hazard, hazard.risk(node, view)) for hazard in _BY_ROOT[inlined_op(node)] if node.alive)
        return Finding({hazard: risk for hazard, risk in risks if risk}, view)
