"""Where the user's rules come from: files, text typed on the page, and Python."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace

from optimizer.errors import InputError
from optimizer.rule import Rule
from optimizer.rules.reading import read_definitions
from optimizer.rules.syntax import MAX_CHARACTERS
from optimizer.rules.textual import Condition, TextRule


@dataclass(frozen=True)
class RuleText:
    """The contents of a rule file. `name` stands in for its path in messages."""

    name: str
    text: str

    @staticmethod
    def from_file(path: str | os.PathLike[str]) -> RuleText:
        try:
            # A byte that is no UTF-8 does no harm in a comment, and is reported with its line elsewhere.
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                return RuleText(os.fspath(path), file.read(MAX_CHARACTERS + 1))
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(f"cannot read the rule file {os.fspath(path)[:300]!r}: {cause}") from None


def load_rules(sources: Iterable[Rule | RuleText | str | os.PathLike[str]]) -> list[Rule]:
    rules: dict[str, Rule] = {}
    for source in sources:
        for rule in _rules_of(source):
            first = rules.setdefault(rule.name, rule)
            if (first.file, first.line, first.text) != (rule.file, rule.line, rule.text) or (
                isinstance(source, Rule) and first is not rule
            ):
                taken = f"the name {rule.name} is taken by the rule at {first.file}:{first.line}"
                raise InputError(f"{rule.file}:{rule.line}: {taken}; rename one")
    return list(rules.values())


def _rules_of(source: Rule | RuleText | str | os.PathLike[str]) -> list[Rule]:
    if isinstance(source, Rule):
        return [source]
    text = source if isinstance(source, RuleText) else RuleText.from_file(source)
    if not text.text.strip():
        raise InputError(f"{text.name}:1: the file is empty; write a rule in it, or leave it out")
    return [TextRule(definition).as_rule() for definition in read_definitions(text.text, text.name)]


def text_rule(text: str, *, when: Condition | None = None) -> Rule:
    """The one rule in `text`, which is written as in a rule file.

    With `when`, it applies only where `when(match)` is true. Return a `Refusal` to say why not.
    """
    definitions = read_definitions(text, "<text_rule>")
    if len(definitions) != 1:
        raise InputError(f"text_rule takes the text of one rule, and this has {len(definitions)}")
    caller = inspect.stack(context=0)[1]
    return replace(TextRule(definitions[0], when).as_rule(), file=caller.filename, line=caller.lineno)
