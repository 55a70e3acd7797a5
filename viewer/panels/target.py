"""The target's figures and the nodes that it leaves to the CPU, and the button that runs its compiler."""

from __future__ import annotations

from typing import Any

from dash import ALL, Input, Output, State, ctx, dcc, html

from optimizer.engine.options import Options
from optimizer.engine.targets.target import Target
from optimizer.phrases import counted
from optimizer.run.forecast import forecast_at
from optimizer.run.forecast.deployment import Deployment, by_reason, figure_rows
from optimizer.sizes.inputs import checked_pins, open_inputs
from viewer import bridge
from viewer.background import Job
from viewer.components import before_and_after, prose
from viewer.deployments import measured_json
from viewer.panel import Panel
from viewer.panels.options import rerun_with
from viewer.sessions import Session

_TONES = {"better": "good", "same": "info", "worse": "bad", "failed": "bad"}
_MOST_NODES = 24  # for one reason

_SIZES = State({"size-of": ALL}, "value")
_COMPILED = Input("target-compiled", "data")

panel = Panel(
    "target",
    "Target",
    lambda: [
        html.Section(id="target-figures"),
        html.Section(id="target-sizes"),
        html.Div(
            [
                html.Button("Compile", id="target-compile", className="primary", hidden=True),
                html.Button(
                    "Pin these sizes", id="target-pin", hidden=True, title="Run again, and export with them"
                ),
            ],
            className="actions",
        ),
        html.Section(id="target-cpu"),
        dcc.Store(id="target-compiled"),
    ],
    order=25,
    option="target",
)


def _open_inputs(session: Session) -> dict[str, list[int] | None]:
    return open_inputs(session.trace.graph) if session.options.back_end.fixed_sizes else {}


@panel.callback(
    Output("target-sizes", "children"),
    Output("target-compile", "hidden"),
    Output("target-pin", "hidden"),
    panel.run,
)
def ask_for_sizes(session: Session, _: str) -> tuple[Any, bool, bool]:
    target: Target = session.options.back_end
    fields = [
        html.Label(
            [
                html.Span(name, className="mono"),
                dcc.Input(id={"size-of": place}, value=", ".join(map(str, dims or ())), autoComplete="off"),
            ]
        )
        for place, (name, dims) in enumerate(_open_inputs(session).items())
    ]
    why = html.P(f"{target} needs fixed sizes, and the export leaves these open.", className="muted")
    return [html.H3("Input sizes"), why, *fields] if fields else None, not target.has_compiler, not fields


def _sizes(session: Session, texts: list[str]) -> dict[str, tuple[int, ...]]:
    given = Options.from_user(input_shape=dict(zip(_open_inputs(session), texts, strict=True)))
    return checked_pins(session.trace.graph, given.input_shape)


@panel.callback(Input("target-pin", "n_clicks"), _SIZES)
def pin(session: Session, _: int, texts: list[str]) -> None:
    pins = session.trace.graph.pinned | _sizes(session, texts)
    bridge.open_run(rerun_with(session, {"input_shape": pins}))


@panel.slow_callback(Output("target-compiled", "data"), Input("target-compile", "n_clicks"), _SIZES)
def run_compiler(session: Session, job: Job[Any], clicks: int, texts: list[str]) -> int:
    from optimizer.debug.compilers.building import find_compiler
    from optimizer.debug.compilers.compilation import compile_result

    def tell(side: str) -> None:
        job.progress = f"Compiling {side}…"

    sizes, compiler = _sizes(session, texts), find_compiler(session.options.target, cancel=job)
    session.memory.compilation = compile_result(session.result(), compiler, sizes, tell)
    return clicks


@panel.callback(Output("target-figures", "children"), panel.run, _COMPILED)
def show_figures(session: Session, _: str, compiled: int | None) -> list[Any]:
    result, compilation = session.result(), session.memory.compilation
    if result.forecast is None:
        return []
    label = html.H3(result.forecast.target.label)
    if compilation is None:
        sides = [side.figures._asdict() for side in (result.forecast.before, result.forecast.after)]
        return [
            html.Div([label, html.Span("forecast", className="badge info")], className="row"),
            before_and_after(figure_rows(*sides)),
        ]
    if compiled:
        bridge.show_measured(measured_json(result, compilation))
    builds = {"original": compilation.before, "result": compilation.after}
    return [
        html.Div([label, html.Span("measured", className="badge good")], className="row"),
        before_and_after(figure_rows(compilation.before.figures, compilation.after.figures)),
        html.P(compilation.sentence, id="target-verdict", className=f"notice {_TONES[compilation.verdict]}"),
        *(html.P(prose(f"The {n} does not build: {b.failure}")) for n, b in builds.items() if b.failure),
        html.Small(f"By {compilation.compiler}: the compiled graph, not time on a device."),
    ]


def _deployment(session: Session, step: int) -> Deployment:
    result, compilation = session.result(), session.memory.compilation
    build = compilation and {0: compilation.before, len(result.steps): compilation.after}.get(step)
    return (build and build.deployment) or forecast_at(result.trace.at(step), result.options.back_end)


@panel.callback(Output("target-cpu", "children"), panel.step, _COMPILED)
def list_cpu_nodes(session: Session, step: int, _: int | None) -> list[Any]:
    cards: list[Any] = []
    for reason, nodes in by_reason(_deployment(session, step)):
        links = [
            html.Button(number, id={"on-cpu": node.key}, className="chip", title=node.label)
            for number, node in enumerate(nodes[:_MOST_NODES], 1)
        ]
        title = html.B(counted(len(nodes), nodes[0].op_type))
        cards.append(
            html.Div(
                [title, prose(reason), html.Div(links, className="chips")], className="notice on-cpu stack"
            )
        )
    heading = html.H3(f"On the CPU after step {step:,}" if step else "On the CPU as loaded")
    return [heading, *(cards or [html.P("Nothing.", className="muted")])]


@panel.callback(Input({"on-cpu": ALL}, "n_clicks"))
def visit(session: Session, clicks: list[int | None]) -> None:
    if any(clicks):
        bridge.select(ctx.triggered_id["on-cpu"])
