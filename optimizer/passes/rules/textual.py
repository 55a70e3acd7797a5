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
        """Installs the first replacement that is valid at this node, or else reports the nearest miss."""
        name, matchers = self.definition.name, _matchers(rewriter)
        if self not in matchers:
            matchers[self] = Matcher(self.definition.match, rewriter.graph)
        misses: list[tuple[Match, str]] = []
        for match in self.candidates(node, matchers[self]):
            try:
                replacement = self._replacement(match, rewriter)
            except Refusal as refusal:
                misses.append((match, refusal.reason))
            else:
                replacement.install()
                return self._summary(match.nodes)
        if misses:
            match, reason = min(misses, key=lambda miss: (-len(miss[0].placed), miss[0].distance))
            if not _is_own_result(match, rewriter):
                rewriter.remark(name, reason, *match.nodes)
        if matchers[self].gave_up:
            reason = f"{name} has too many candidates to try them all; make its pattern more specific"
            rewriter.remark(name, reason, notice=True)
        return None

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

    def _summary(self, nodes: list[Node]) -> str:
        old = listed([node.label for node in nodes]) if len(nodes) <= _NAMED_NODES else f"{len(nodes)} nodes"
        new = self.definition.replacement
        return f"Replace {old} with {new}." if new.nodes else f"Remove {old}."


def _is_own_result(match: Match, rewriter: Rewriter) -> bool:
    """Whether this is a near miss on nodes that the user's rules made, which is not worth a remark."""
    return bool(match.flaw) and all(node.pass_name == rewriter.pass_name for node in match.nodes)
