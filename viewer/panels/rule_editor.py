"""The rule editor: draws rules as they are typed, tries them on the model, and applies them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from flask import request

from optimizer.engine.guards.skipping import skips_of
from optimizer.engine.rule import Rule, RuleText
from optimizer.errors import InputError
from optimizer.ir.graph import Graph, Role
from optimizer.passes.rules.definitions import read_definitions
from optimizer.passes.rules.preview import Place, preview
from optimizer.passes.rules.sources import load_rules
from optimizer.passes.rules.syntax import RuleError
from optimizer.passes.rules.textual import TextRule
from optimizer.run.pipeline import Run
from viewer.panels.stepping import PATIENCE
from viewer.payloads.rule_sketches import sketches
from viewer.runs.sessions import Session
from viewer.serving.endpoints import endpoint

Json = dict[str, Any]


@endpoint("rule-files")
def rule_files(session: Session) -> Json:
    """The rule files, with the text that they had when this run read them."""
    texts = [each for each in session.options.rules if isinstance(each, RuleText)]
    return {"files": [{"name": each.name, "text": each.text} for each in texts]}


@endpoint("try-rules", method="POST")
def try_rules(session: Session) -> Json:
    """Where the rules apply, in the model as loaded or as optimized."""
    typed = _typed()
    try:
        definitions = read_definitions(typed.text, typed.name)
    except RuleError as error:
        return {"mistake": {"line": error.line, "cause": error.cause}}
    rules = [TextRule(definition).as_rule() for definition in definitions]
    step = len(session.result().steps) if request.get_json().get("optimized") else session.trace.edits
    with session.memory.rule_lock:
        found = preview(_own_graph(session, step), rules, session.options)
    return {
        "step": step,
        "error": found.error,
        "warnings": found.warnings,
        "rules": [
            {
                "name": definition.name,
                "line": definition.line,
                "description": definition.description,
                **sketches(definition),
                "matches": _places(found.matches, definition.name),
                "misses": _places(found.misses, definition.name),
            }
            for definition in definitions
        ],
    }


@endpoint("apply-rules", method="POST")
def apply_rules(session: Session) -> Json:
    """Run again with this text in place of the file of its name. An empty text takes the file out."""
    typed = _typed()
    added = [typed] if typed.text.strip() else []
    sources = list(session.options.rules)
    at = next((i for i, each in enumerate(sources) if _is_file(each, typed.name)), len(sources))
    before = {rule.name for rule in load_rules(sources[at : at + 1])}
    sources[at : at + 1] = added
    load_rules(added)  # raises if the text has a mistake
    options = session.options
    passes = options.passes if options.passes is None else tuple(dict.fromkeys(("rules", *options.passes)))
    skipped = tuple(name for name in options.skip_rule if name not in before)
    # Skips of this file's rules referred to their old text, so they are dropped.
    steps_skipped = tuple(
        each for each in skips_of(session.trace).values() if isinstance(each, int) or each.rule not in before
    )
    run = session.rerun(
        replace(options, rules=tuple(sources), passes=passes, skip_rule=skipped, skip_step=steps_skipped)
    )
    return {"run": run.id}


@endpoint("rule-steps", method="POST")
def rule_steps(session: Session) -> Json:
    """The steps that the rule file of this name made, once the run has ended. Raises if it failed."""
    session.seen.set()
    if not session.finished.wait(PATIENCE):
        return {"answer": None}
    files = [each for each in session.options.rules if _is_file(each, request.get_json().get("name"))]
    names = {rule.name for rule in load_rules(files)}
    own = session.result().trace.passes_for(Role.USER_RULES)
    steps = [s.index for s in session.result().steps if s.pass_name in own and s.rule in names]
    return {"answer": {"count": len(steps), "first": steps[0] if steps else 0}}


def _typed() -> RuleText:
    body = request.get_json()
    if not isinstance(body, dict) or not all(isinstance(body.get(key), str) for key in ("name", "text")):
        raise InputError("the request must give the name and the text of a rule file")
    return RuleText(body["name"], body["text"])


def _is_file(source: Rule | RuleText, name: str) -> bool:
    return isinstance(source, RuleText) and source.name == name


def _own_graph(session: Session, step: int) -> Graph:
    """The model after a step, for trials alone. Runs are deterministic, so its keys are the page's."""
    graphs = session.memory.rule_graphs
    if step not in graphs:
        options = replace(session.options, stop_after=step)
        graphs[step] = Run(session.original.load(options), options).finish().graph
    return graphs[step]


def _places(places: list[Place], rule: str) -> list[Json]:
    return [
        {"keys": [node.key for node in nodes], "labels": [node.label for node in nodes], "text": text}
        for name, nodes, text in places
        if name == rule
    ]
