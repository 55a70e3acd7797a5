"""Dash components in the page's own style. `assets/js/components.js` draws those that Dash lacks."""

from __future__ import annotations

import json
import secrets
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

from dash import dcc, html

from optimizer.engine.trace import Trace
from viewer.payloads.captions import end_titles

if TYPE_CHECKING:
    import pandas as pd
    from plotly.graph_objects import Figure

_TONES = {"better": "good", "faster": "good", "worse": "bad", "slower": "bad", "failed": "bad"}
_AXIS = {"automargin": True, "zeroline": False, "ticklabelstandoff": 4, "title": {"standoff": 8}}
# The colours of text and lines follow the theme through CSS, and these suit both themes.
_TEMPLATE = {
    "layout": {
        "colorway": ["#7c6cf0", "#35a08e", "#d9834a", "#4f86da", "#a89a72", "#e0565c"],
        "font": {"family": "Inter, system-ui, sans-serif", "size": 11},
        "margin": {"l": 8, "r": 8, "t": 8, "b": 8},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "legend": {"orientation": "h", "y": 1, "yanchor": "bottom"},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    },
    "data": {"bar": [{"marker": {"line": {"width": 0}}}]},
}


def chart(figure: Figure, height: int = 220, **properties: Any) -> dcc.Graph:
    """A `dcc.Graph`. Plotly reads tags in labels, so those of the data are escaped."""
    drawn = json.loads(figure.to_json())
    drawn["layout"]["template"] = _TEMPLATE
    if drawn["layout"].get("margin") == {"t": 60}:  # plotly express leaves room for a title that is not there
        del drawn["layout"]["margin"]
    for trace in drawn["data"]:
        for name in trace.keys() & {"x", "y", "text", "hovertext", "name", "labels", "parents"}:
            trace[name] = _as_text(trace[name])
    return dcc.Graph(
        figure=drawn,
        responsive=True,
        config={"displayModeBar": False},
        style={"height": height},
        **properties,
    )


def _as_text(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_text(each) for each in value]
    return escape(value, quote=False) if isinstance(value, str) else value


def table(frame: pd.DataFrame) -> Any:
    """Sorts by any column. A column `key` is not shown: picking a row selects the node of that key."""
    shown = frame.drop(columns="key", errors="ignore")
    return _component(
        "Table",
        columns=[{"title": str(name), "numeric": type.kind in "iuf"} for name, type in shown.dtypes.items()],
        rows=shown.astype(object).to_numpy().tolist(),
        keys=frame["key"].tolist() if "key" in frame else None,
    )


def before_and_after(trace: Trace, rows: Iterable[Sequence[str]]) -> html.Table:
    """Each row is a title, and its figures for the original and the result."""

    def row(cell: Any, title: str, *figures: str) -> html.Tr:
        return html.Tr([cell(title), *(cell(each, className="numeric") for each in figures)])

    head = html.Thead(row(html.Th, "", *end_titles(trace)))
    return html.Table([head, html.Tbody([row(html.Td, *each) for each in rows])])


def verdict_notice(verdict: str, children: Any, **properties: Any) -> html.P:
    """Coloured by what a compiler or a timing says of the result."""
    return html.P(children, className=f"notice {_TONES.get(verdict, 'info')}", **properties)


def muted(text: str) -> html.P:
    return html.P(text, className="muted")


def prose(text: str) -> Any:
    """Text in backticks is set as code, and command-line flags are replaced by their labels on the page."""
    return _component("Prose", text=text)


def dialog(title: str, children: Any, className: str = "") -> Any:
    """Return it as the child of `dialog-host`. Closing it removes it from there."""
    id = f"dialog-{secrets.token_hex(4)}"  # a new id, so that Dash does not reuse the last dialog
    return _component("Dialog", id=id, title=title, children=children, className=className)


def form(id: str, children: Any) -> Any:
    """Its property `submitted` has the `fields` as pairs of name and text. Errors go to its `alert`.

    A submit button with a `value` sets the property of that name instead.
    """
    return _component("Form", id=id, children=children)


def field(
    current: str | bool, initial: str | bool, choices: Mapping[str, str] | None = None, **attributes: Any
) -> Any:
    """A text field, a dropdown, or for a bool a checkbox. A reset button brings it to `initial`.

    What is typed into a text field also goes into the untouched ones with the same `data-link`.
    """
    if isinstance(current, bool):
        attributes["type"] = "checkbox"
    elif not choices:
        attributes |= {"spellCheck": False, "autoComplete": "off"}
    listed = list(choices.items()) if choices else None
    return _component("Field", current=current, initial=initial, choices=listed, attributes=attributes)


def size_proposal(is_eager: bool) -> Any:
    """Offers the check's sizes for the boxes of its form."""
    return _component("SizeProposal", className=f"size-proposal{' eager' * is_eager}")


def _component(type: str, **properties: Any) -> dict[str, Any]:
    return {"namespace": "passlens", "type": type, "props": properties}
