"""Refuses a step that introduces a pattern which onnxruntime's optimizer gets wrong."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from optimizer.engine.guards.protocol import Draft, Update
from optimizer.engine.tracker import Tracker, nodes_at
from optimizer.errors import Refusal
from optimizer.ir.graph import Graph, Node
from optimizer.ir.view import Fact
from optimizer.targets.onnxruntime.hazards import HAZARDS, Hazard, OptimizerView, Risk, inlined_op

_BY_ROOT = {op: [each for each in HAZARDS if op in each.roots] for hazard in HAZARDS for op in hazard.roots}


class Finding(NamedTuple):
    risks: dict[Hazard, Risk]
    seen: set[Fact]


class HazardGuard:
    """Knows the hazards that the graph has. A step may move one, but not add one or raise its risk."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._survey()

    def __call__(self, draft: Draft) -> Update | None:
        roots = self._tracker.affected(draft.touched)
        roots.update(node for node in nodes_at(draft.touched) if inlined_op(node) in _BY_ROOT)
        findings = {node: self._examine(node) for node in sorted(roots, key=lambda node: node.id)}
        if draft.is_vouched_for and any(each.risks for each in findings.values()):
            self._check(findings)
        return self._survey if draft.new_opset else partial(self._accept, findings)

    def _survey(self) -> None:
        self._view = OptimizerView(self._graph.opset)
        self._risks: dict[Node, dict[Hazard, Risk]] = {}
        self._tracker: Tracker[Node] = Tracker()
        self._accept({n: self._examine(n) for n in self._graph.nodes() if inlined_op(n) in _BY_ROOT})

    def _check(self, findings: dict[Node, Finding]) -> None:
        for hazard in HAZARDS:
            now = [(each.risks[hazard], node) for node, each in findings.items() if hazard in each.risks]
            before = {node: self._risks.get(node, {}).get(hazard, Risk.NONE) for node in findings}
            # Compare the risks before and after in order of severity.
            now.sort(key=lambda pair: (-pair[0], -before[pair[1]]))
            for (risk, node), allowed in zip(now, sorted(before.values(), reverse=True), strict=False):
                if risk > allowed:
                    left = hazard.pattern.format(node.label if node in self._risks else f"a {node.op_type}")
                    raise Refusal(f"it would leave {left}, where onnxruntime's optimizer {hazard.fault}")

    def _accept(self, findings: dict[Node, Finding]) -> None:
        for root, (risks, seen) in findings.items():
            self._risks[root] = risks
            self._tracker.watch(root, seen)

    def _examine(self, node: Node) -> Finding:
        seen = self._view.record()
        hazards = _BY_ROOT[inlined_op(node)] if node.alive else ()
        return Finding({hazard: risk for hazard in hazards if (risk := hazard.risk(node, self._view))}, seen)
