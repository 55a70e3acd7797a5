"""The frame of the page, as Dash components. The scripts in `assets/js` fill it and keep it current."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import dash_cytoscape as cyto
from dash import html

# The scripts place nodes and move the view themselves.
GRAPH_PROPERTIES: dict[str, Any] = {
    "id": "graph",
    "layout": {"name": "preset", "fit": False},
    "autoRefreshLayout": False,
    "autoungrabify": True,
    "autounselectify": True,
    "userZoomingEnabled": False,
    "minZoom": 0.01,
    "maxZoom": 3,
    "style": {"position": "absolute", "inset": 0},
}


def frame(tab_bodies: Sequence[html.Div] = ()) -> html.Div:
    return html.Div([_header(), _passes(), _stage(), _inspector(tab_bodies), _footer()], id="frame")


def _header() -> html.Header:
    return html.Header(
        [
            html.Div([html.Span(className="logo"), "passlens"], className="brand"),
            html.Div(id="model-slot", className="row"),
            html.Div(id="totals"),
            html.Div(id="badge-slot", className="row"),
            html.Div(id="export-slot", className="row"),
        ],
        id="header",
    )


def _passes() -> html.Nav:
    return html.Nav(
        [html.Div(id="step-filter"), html.Div(id="step-list"), html.Div(id="progress")], id="passes"
    )


def _stage() -> html.Main:
    return html.Main(
        [
            html.Div(
                [html.Div(id="views"), html.Div(id="whereabouts"), html.Div(id="search-slot")],
                id="stage-tools",
            ),
            html.Div(cyto.Cytoscape(**GRAPH_PROPERTIES), id="canvas"),
            html.Div(id="minimap"),
            html.Div([html.Div(id="legend"), html.Div(id="zoom-tools")], id="stage-foot"),
        ],
        id="stage",
    )


def _inspector(tab_bodies: Sequence[html.Div]) -> html.Aside:
    return html.Aside(
        [
            html.Div(id="tabs", role="tablist"),
            html.Div(list(tab_bodies), id="tab-bodies"),
            html.Section(id="selection"),
        ],
        id="inspector",
    )


def _footer() -> html.Footer:
    place = html.Div([html.Div(id="step-position", role="status"), html.Div(id="leaps")], className="row")
    controls = html.Div([html.Div(id="transport"), place, html.Div(id="breakpoints")], id="controls")
    return html.Footer([controls, html.Div(id="timeline")], id="footer")
