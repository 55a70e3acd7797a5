"""What each node costs: counted work and memory, and time once it is measured."""

from __future__ import annotations

from pathlib import PurePath
from typing import TYPE_CHECKING, Any, NamedTuple

from dash import Input, Output, State, dcc, html
from dash.exceptions import PreventUpdate

from optimizer.analysis.costs import NodeCost, costs_at
from optimizer.phrases import counted, inert
from optimizer.run.summary import cost_notes, cost_rows, sizes_phrase, sizes_sentence
from viewer import bridge
from viewer.components import before_and_after, chart, muted, prose, table, verdict_notice
from viewer.panel import Panel
from viewer.payloads.captions import end_titles, sizes_text, step_text
from viewer.runs.background import Job
from viewer.runs.sessions import Session

if TYPE_CHECKING:
    import pandas as pd

    from optimizer.debug.profile.figures import Profile
    from optimizer.run.result import Result


class _Metric(NamedTuple):
    title: str
    unit: str = ""


_COUNTED = {
    "macs": _Metric("Multiply-adds"),
    "parameters": _Metric("Parameters"),
    "output_bytes": _Metric("Activations", "B"),
}
_TIMED = {
    "microseconds": _Metric("Time", "µs"),
    "microseconds_optimized": _Metric("Time, optimizer on", "µs"),
}
_METRICS = _COUNTED | _TIMED
_MOST_OPERATORS, _MOST_ROWS = 8, 100
_METRIC, _MEASURED = Input("cost-metric", "value"), Input("cost-measured", "data")

panel = Panel(
    "cost",
    "Cost",
    lambda: [
        html.Section(id="cost-totals"),
        html.Div(
            [
                html.Button("Measure time", id="cost-measure", className="primary"),
                html.Button("Save CSV", id="cost-save"),
            ],
            className="actions",
        ),
        html.Section(
            [html.H3("Colour the graph by"), dcc.RadioItems(id="cost-metric", value="macs", inline=True)]
        ),
        html.Section(
            [
                html.H3("By operator"),
                html.Div(dcc.Graph(id="cost-chart", style={"display": "none"}), id="cost-operators"),
            ]
        ),
        html.Button("Show all operators", id="cost-all", className="chip", hidden=True),
        html.Section(id="cost-nodes"),
        dcc.Store(id="cost-measured"),
        dcc.Download(id="cost-file"),
    ],
    order=35,
)


def _nodes(session: Session, step: int) -> pd.DataFrame:
    """Cached for both ends of the run and the latest step shown. Callers must not change the table."""
    result, memory = session.result(), session.memory
    profile, cached = memory.profile, memory.cost_tables.get(step)
    if cached is None or cached[0] is not profile:
        cached = profile, _node_table(result, profile, step)
        ends = {k: each for k, each in memory.cost_tables.items() if k in result.trace.ends}
        memory.cost_tables = ends | {step: cached}
    return cached[1]


def _both_ends(session: Session, first: str, last: str) -> dict[str, pd.DataFrame]:
    before, after = session.result().trace.ends
    return {first: _nodes(session, before), last: _nodes(session, after)}


def _node_table(result: Result, profile: Profile | None, step: int) -> pd.DataFrame:
    """Counted at the profile's sizes, if there is one. Steps in between show the times of the original."""
    import pandas as pd

    last = len(result.steps)
    shapes = profile.shapes if profile else None
    ends = (profile or result).costs
    costs = ends[step == last] if step in result.trace.ends else costs_at(result.trace.at(step), shapes)
    rows = [(node.key, node.label, node.op_type, *cost) for node, cost in costs.nodes.items()]
    frame = pd.DataFrame(rows, columns=["key", "node", "op", *NodeCost._fields])
    frame = frame.astype(dict.fromkeys(NodeCost._fields, float))  # an unknown size becomes NaN
    for column, mode in zip(_TIMED, profile.modes.values() if profile else (), strict=False):
        timing = mode.after if step == last else mode.before
        # onnxruntime's own nodes, such as its changes of layout, have no place in the graph.
        times = pd.DataFrame(
            [(t.node.key if t.node else -1, t.op, t.seconds.median * 1e6) for t in timing.nodes],
            columns=["key", "op", column],
        )
        frame[column] = frame["key"].map(times.groupby("key")[column].sum())
        if not (own := times[times["key"] < 0].groupby(["key", "op"], as_index=False).sum()).empty:
            frame = pd.concat([frame, own.assign(node="(added by onnxruntime)")], ignore_index=True)
    return frame


@panel.slow_callback(Output("cost-measured", "data"), Input("cost-measure", "n_clicks"))
def measure(session: Session, job: Job[Any], _: int) -> bool:
    from optimizer.debug.profile.timing import profile

    def tell(stage: str) -> None:
        job.progress = f"{stage[0].upper()}{stage[1:]}…"

    session.original.require_data()
    measured = profile(session.result(), job, tell)
    if not job.is_set():
        session.memory.profile = measured
    return True


@panel.callback(
    Output("cost-totals", "children"),
    Output("cost-metric", "options"),
    Output("cost-metric", "value"),
    panel.run,
    _MEASURED,
    State("cost-metric", "value"),
)
def show_totals(session: Session, _: str, measured: int | None, metric: str) -> tuple[Any, Any, str]:
    result, profile = session.result(), session.memory.profile
    ends = (profile or result).costs
    rows = [(title.capitalize(), *figures) for title, *figures in cost_rows(ends)]
    sizes = profile.method if profile else sizes_sentence(result.trace.graph)
    notes = [html.Small(prose(note)) for note in (sizes, *cost_notes(ends))]
    verdicts = []
    for timed, (title, mode) in zip(_TIMED.values(), profile.modes.items() if profile else (), strict=False):
        rows.append((timed.title, str(mode.before.seconds), str(mode.after.seconds)))
        verdicts.append(verdict_notice(mode.verdict, [html.B(f"{title}. "), mode.sentence]))
    options = {name: each.title for name, each in (_METRICS if profile else _COUNTED).items()}
    chosen = next(iter(_TIMED)) if measured and metric not in _TIMED else metric
    return [before_and_after(result.trace, rows), *verdicts, *notes], options, chosen


@panel.callback(
    Output("cost-operators", "children"), _METRIC, panel.run, _MEASURED, Input("cost-all", "n_clicks")
)
def show_operators(session: Session, metric: str, *_: Any) -> Any:
    """“Show all operators” redraws the chart, which clears the bar that was clicked."""
    import pandas as pd
    import plotly.graph_objects as go

    sides = _both_ends(session, *end_titles(session.trace))
    sums = pd.DataFrame({side: nodes.groupby("op")[metric].sum() for side, nodes in sides.items()})
    weights = sums.fillna(0).max(axis="columns")
    shown = sums.loc[weights[weights > 0].nlargest(_MOST_OPERATORS).index].fillna(0)
    bars = [go.Bar(name=side, x=shown[side].tolist(), y=list(shown.index), orientation="h") for side in sides]
    # By default plotly writes B for a billion, which reads as bytes.
    ticks = {"ticksuffix": _METRICS[metric].unit, "exponentformat": "none" if metric in _TIMED else "SI"}
    axes = {"xaxis": ticks, "yaxis": {"autorange": "reversed"}}
    figure = go.Figure(bars, axes).update_layout(dragmode=False, margin={"t": 28, "b": 24})
    return chart(figure, 72 + 26 * len(shown), id="cost-chart")


@panel.callback(
    Output("cost-nodes", "children"),
    Output("cost-all", "hidden"),
    panel.step,
    _METRIC,
    Input("cost-chart", "clickData"),
    panel.shown,
    _MEASURED,
)
def show_nodes(
    session: Session, step: int, metric: str, clicked: Any, shown: bool, _: Any
) -> tuple[Any, bool]:
    if not shown:
        raise PreventUpdate
    title, unit = _METRICS[metric]
    frame = _nodes(session, step)
    costly = frame[(frame[metric] > 0) & (frame["key"] >= 0)]
    bridge.overlay(dict(zip(costly["key"], costly[metric], strict=True)), title, unit)
    op = clicked and clicked["points"][0]["y"]
    if op:
        costly = costly[costly["op"] == op]
    bridge.light(costly["key"].tolist() if op else [], op or "")
    top = costly.nlargest(_MOST_ROWS, metric)
    rows = top[["key", "node", "op", metric]]
    which = f"The {len(top)} costliest of {len(costly):,} {op or ''} nodes" if len(top) < len(costly) else ""
    heading = f"{which or (f'{op} nodes' if op else 'Nodes')} {step_text(step)}"
    named = rows.rename(columns={"node": "Node", "op": "Operator", metric: f"{title}{unit and f' ({unit})'}"})
    unknown = int(frame.loc[frame["key"] >= 0, metric].isna().sum()) if metric in _COUNTED else 0
    return [
        html.H3(heading),
        table(named) if len(top) else None if unknown else muted("None has any."),
        muted(f"Unknown for {counted(unknown, 'node')}.") if unknown else None,
    ], not op


@panel.callback(Output("cost-file", "data"), Input("cost-save", "n_clicks"), prevent_initial_call=True)
def save(session: Session, _: int) -> Any:
    import pandas as pd

    frame = pd.concat(_both_ends(session, "before", "after"), names=["model", None])
    frame[["node", "op"]] = frame[["node", "op"]].map(inert)
    profile = session.memory.profile
    sizes = sizes_text(profile.shapes) if profile else sizes_phrase(session.trace.graph)
    frame = frame.assign(run=session.id, sizes=inert(sizes.replace("`", "")))
    text = frame.drop(columns="key").droplevel(1).convert_dtypes().to_csv()
    return dcc.send_string(text, f"{PurePath(session.name).stem}.costs.csv")
