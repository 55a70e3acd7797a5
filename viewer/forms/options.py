"""The Options dialog, made from the table of options. Applying it runs the original model again."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

from dash import Dash, Input, Output, State, html

from optimizer.engine.options import TABLE, flag_of
from optimizer.run.pipeline import all_passes
from viewer import bridge
from viewer.components import dialog, field, form, muted
from viewer.forms.sizes import pinnable_inputs, size_boxes, typed_sizes
from viewer.panels.options import LABELS, options_json, rerun_with
from viewer.runs.sessions import Session


def connect(app: Dash) -> None:
    @app.callback(
        Output("dialog-host", "children"), Input("options-asked", "data"), prevent_initial_call=True
    )
    def show(asked: dict[str, Any]) -> Any:
        with bridge.using(asked["run"]) as session:
            return dialog("Options", _form(session), "broad")

    @app.callback(Input("options-form", "submitted"), State("page-run", "data"), prevent_initial_call=True)
    def apply(submitted: dict[str, Any], run: str) -> None:
        with bridge.using(run) as session:
            bridge.open_run(rerun_with(session, dict(_changes(session, submitted["fields"]))))


def _form(session: Session) -> Any:
    values = options_json(session)
    groups: dict[str, list[Any]] = {}
    for name, option in TABLE.items():
        if option.kind:
            groups.setdefault(option.group, []).extend(_FIELDS[option.kind](name, values.get(name), session))
    sections = [html.Section([html.H3(title), *fields]) for title, fields in groups.items()]
    end = [
        html.Span("Every run starts from the original model.", className="muted"),
        html.Button("Reset to defaults", type="reset", className="quiet"),
        html.Button("Run again", type="submit", id="apply-options", className="primary"),
    ]
    problem = html.Div(className="notice bad", role="alert", hidden=True)
    footer = html.Div([problem, html.Div(end, className="row")], className="form-end")
    return form("options-form", [html.Div(sections, className="columns"), footer])


def _changes(session: Session, fields: list[tuple[str, str]]) -> Iterator[tuple[str, Any]]:
    def texts(name: str) -> list[str]:
        return [text.strip() for each, text in fields if each == name]

    values = options_json(session)
    for name, option in TABLE.items():
        given = texts(name)
        if option.kind == "switch":
            yield name, bool(given)
        elif option.kind == "passes":
            yield name, None if len(given) == len(all_passes(session.options)) else given
        elif option.kind == "rules":
            yield "kept_rules", [int(place) for place in given]
        elif option.kind == "edits":  # a box for each that stays, and a field for one more
            *kept, typed = [text for each, text in fields if each == name]
            yield name, [*kept, *filter(None, [typed.strip()])]
        elif option.kind == "pins":
            yield name, typed_sizes(pinnable_inputs(session.trace.graph), fields)
        elif option.kind and given != [_text(values.get(name))]:  # else names with commas would be split
            yield name, given[0] or None


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value))
    return "" if value is None else str(value)


def _check(control: Any, label: str, title: str, hint: str = "") -> html.Label:
    return html.Label([control, html.Span(label), hint and html.Small(hint)], className="check", title=title)


def _switch(name: str, value: bool, session: Session) -> list[Any]:
    option = TABLE[name]
    return [_check(field(value, option.default, name=name), option.label, flag_of(name), option.help)]


def _entry(name: str, value: Any, session: Session) -> list[Any]:
    option = TABLE[name]
    choices = dict(option.choices)
    if choices:  # the current value may be a target file of the user's
        choices.setdefault(_text(value), _text(value))
    control = field(_text(value), _text(option.default), choices, name=name, placeholder=option.example)
    parts = [html.Span(option.label), control, html.Small(option.help)]
    return [html.Label(parts, className="field", title=flag_of(name))]


def _passes(name: str, chosen: list[str] | None, session: Session) -> list[Any]:
    boxes = [
        _check(
            field(chosen is None or each.name in chosen, True, name=name, value=each.name),
            each.name,
            re.sub(r"--[\w-]+", lambda flag: f"“{LABELS.get(flag[0], flag[0])}”", each.description),
        )
        for each in all_passes(session.options)
    ]
    return [html.Div(boxes, className="pass-choices")]


def _rules(name: str, files: list[str], session: Session) -> list[Any]:
    return [
        _check(field(True, False, name=name, value=place), f"Apply {file}", flag_of(name))
        for place, file in enumerate(files)
    ]


def _edits(name: str, edits: list[str], session: Session) -> list[Any]:
    option = TABLE[name]
    boxes = [
        _check(field(True, False, name=name, value=text), text, "Untick to take it back") for text in edits
    ]
    control = field("", "", None, name=name, placeholder=option.example, **{"aria-label": option.label})
    return [html.Div([html.Span(option.label), *boxes, control], className="field edits", title=option.help)]


def _pins(name: str, _: Any, session: Session) -> list[Any]:
    if not (inputs := pinnable_inputs(session.trace.graph)):
        return [muted("Every input of this model has fixed sizes.")]
    hint = html.Small("All that follows from pinned sizes is folded. An empty box stays dynamic.")
    return [*size_boxes(inputs), hint]


_FIELDS: dict[str, Callable[[str, Any, Session], list[Any]]] = {
    "text": _entry,
    "choice": _entry,
    "switch": _switch,
    "passes": _passes,
    "rules": _rules,
    "pins": _pins,
    "edits": _edits,
}
