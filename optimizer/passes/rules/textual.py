"""A definition as a rule that the rewriter can try on a node."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, Rule
from optimizer.engine.state import RunState
from optimizer.errors import Refusal
from optimizer.ir.graph import Node
from optimizer.passes.rules.binding import Match, escape, type_clash
from optimizer.passes.rules.matcher import Matcher
from optimizer.passes.rules.pattern import Definition
from optimizer.passes.rules.reach import Reach
from optimizer.passes.rules.replacement import Replacement
from optimizer.phrases import listed

Condition = Callable[[Match], bool | Refusal]
_NAMED_NODES = 4
_reach = RunState(lambda rewriter: Reach(rewriter.trace))
_matchers: RunState[dict[TextRule, Matcher]] = RunState(lambda _: {})


@dataclass(frozen=True)
class Miss:
    """A place that looks like the pattern, and why the rule does not apply there."""

    match: Match
    reason: str


@dataclass(frozen=True, eq=False)
class TextRule:
    """The function of a `Rule`. What it learns of a graph stays with the rewriter, so it can be reused."""

    definition: Definition
    condition: Condition | None = None

    def as_rule(self) -> Rule:
        d = self.definition
        roots = tuple(dict.fromkeys(sink.op for sink in d.match.cones))
        return Rule(d.name, d.description, roots, self, d.file, d.line, d.text)

    def __call__(self, node: Node, rewriter: Rewriter) -> Outcome:
        found = self.find(node, rewriter)
        if isinstance(found, Replacement):
            found.install()
            return self._summary(found)
        name = self.definition.name
        if found and not _is_own_result(found.match, rewriter):
            rewriter.remark(name, found.reason, *found.match.nodes)
        if self._matcher(rewriter).gave_up:
            reason = f"{name} has too many candidates to try them all; make its pattern more specific"
            rewriter.remark(name, reason, notice=True)
        return None

    def find(self, node: Node, rewriter: Rewriter) -> Replacement | Miss | None:
        """The first replacement that holds at this node, or else the nearest miss."""
        misses: list[Miss] = []
        for match in self.candidates(node, self._matcher(rewriter)):
            try:
                return self._replacement(match, rewriter)
            except Refusal as refusal:
                misses.append(Miss(match, refusal.reason))
        return min(misses, key=lambda miss: (-len(miss.match.placed), miss.match.distance), default=None)

    def candidates(self, node: Node, matcher: Matcher) -> Iterator[Match]:
        for match in matcher.matches(node):
            if not match.flaw and (clash := type_clash(match, self.definition.match)):
                match.differs(clash)
            yield match

    def _replacement(self, match: Match, rewriter: Rewriter) -> Replacement:
        if reason := match.flaw or escape(match, self.definition.match):
            raise Refusal(reason)
        verdict = self.condition(match) if self.condition else True
        if isinstance(verdict, Refusal):
            raise verdict
        if not verdict:
            raise Refusal("its condition does not hold")
        return Replacement(self.definition, match, rewriter, _reach(rewriter))

    def _matcher(self, rewriter: Rewriter) -> Matcher:
        matchers = _matchers(rewriter)
        if self not in matchers:
            matchers[self] = Matcher(self.definition.match, rewriter.graph)
        return matchers[self]

    def _summary(self, replacement: Replacement) -> str:
        nodes = replacement.match.nodes
        old = listed([node.label for node in nodes]) if len(nodes) <= _NAMED_NODES else f"{len(nodes)} nodes"
        new = self.definition.replacement
        return f"Replace {old} with {new}." if new.nodes else f"Remove {old}."


def _is_own_result(match: Match, rewriter: Rewriter) -> bool:
    """A replacement often resembles its pattern, and nobody asks why it does not match again."""
    return bool(match.flaw) and all(node.pass_name == rewriter.pass_name for node in match.nodes)
