"""Where the user's rules come from: files, text typed on the page, and Python."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterable
from dataclasses import replace

from optimizer.engine.rule import Rule, RuleText
from optimizer.errors import InputError
from optimizer.passes.rules.definitions import read_definitions
from optimizer.passes.rules.textual import Condition, TextRule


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
