"""The target's figures and the nodes that it leaves to the CPU, and the button that runs its compiler."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

from dash import ALL, Input, Output, ctx, dcc, html

from optimizer.analysis.forecast import forecast_at
from optimizer.analysis.forecast.deployment import Deployment, by_reason, figure_rows
from optimizer.analysis.forecast.platform import Platform
from optimizer.engine.options import Options
from optimizer.errors import InputError
from optimizer.phrases import counted
from optimizer.run.summary import sizes_phrase
from optimizer.shapes.inputs import checked_pins
from optimizer.shapes.spellings import DYNAMIC
from optimizer.targets.chips import CHIPS
from optimizer.targets.target import Target
from viewer import bridge
from viewer.components import before_and_after, field, form, muted, prose, verdict_notice
from viewer.forms.sizes import SizedInput, pinnable_inputs, size_boxes, typed_sizes, unsized_inputs
from viewer.panel import Panel
from viewer.panels.options import rerun_with
from viewer.payloads.captions import sizes_text, step_text
from viewer.payloads.deployments import compiled_steps, measured_json
from viewer.runs.background import Job
from viewer.runs.sessions import Session
from viewer.serving.endpoints import endpoint

_MOST_NODES = 24  # for one reason

_BUILD = "target-build"  # assets/js/target/measurement.js follows the job of this name
_COMPILED = Input("target-compiled", "data")

panel = Panel(
    "target",
    "Target",
    lambda: [
        html.Section(id="target-figures"),
        form("target-form", []),
        html.Section(id="target-cpu"),
        dcc.Store(id="target-compiled"),
    ],
    order=25,
    option="target",
)


def _open_inputs(session: Session) -> list[SizedInput]:
    if not session.options.back_end.fixed_sizes:
        return []
    compilation = session.memory.compilation
    return unsized_inputs(session.trace.graph, compilation.inputs if compilation else {})


@panel.callback(Output("target-form", "children"), panel.run)
def ask_for_sizes(session: Session, _: str) -> list[Any]:
    target, inputs = session.options.back_end, _open_inputs(session)
    why = html.Small(f"{target} needs these fixed, and the export leaves them open.")
    buttons = [
        html.Button("Compile", id="target-compile", className="primary", hidden=not target.has_compiler),
        html.Button(
            "Forecast",
            id="target-forecast",
            value="chosen",
            hidden=not target.has_compiler,
            title="Run again, and forecast for this chip without its compiler",
        ),
        html.Button(
            "Pin these sizes",
            id="target-pin",
            value="pinned",
            hidden=not inputs,
            title="Run again, and export with them",
        ),
    ]
    boxes = [html.H3("Input sizes"), why, *size_boxes(inputs, is_eager=True)] if inputs else []
    return [*_chip_fields(session), *boxes, html.Div(buttons, className="actions")]


def _chip_fields(session: Session) -> list[Any]:
    target, compilation = session.options.back_end, session.memory.compilation
    if target.device is None:
        return []
    chip, is_int8 = target.device.name, target.computes_in == "int8"
    if compilation:
        chip, is_int8 = str(compilation.platform.chip), bool(compilation.calibration)
    chips = {
        each.name: each.name + " (no float16)" * (not each.has_float16) for each in CHIPS[target.compiler]
    }
    choice = html.Label([html.Span("Chip"), field(chip, chip, chips, name="chip")], className="field")
    box = [field(is_int8, is_int8, name="int8"), html.Span("Quantize to int8")]
    hint = html.Small("On made-up inputs." if session.options.inputs is None else "On your inputs.")
    return [choice, *[html.Label([*box, hint], className="check")] * target.compiler_quantizes]


def _chosen(session: Session, submitted: dict[str, Any]) -> Target | None:
    given, target = dict(submitted["fields"]), session.options.target
    if target and target.computes_in == "int8":
        target = replace(target, computes_in="float16")
    return target and target.on(given.get("chip"), "int8" in given)


@panel.callback(
    Input("target-form", "chosen"), running=[(Output("target-forecast", "disabled"), True, False)]
)
def forecast_for_chip(session: Session, submitted: dict[str, Any] | None) -> None:
    if submitted:
        bridge.open_run(rerun_with(session, {"target": _chosen(session, submitted)}))


def _sizes(session: Session, submitted: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    inputs = _open_inputs(session)
    given = Options.from_user(input_shape=typed_sizes(inputs, submitted["fields"])).input_shape
    for each in inputs:
        if DYNAMIC in (sizes := given.get(each.name, (DYNAMIC,))):
            raise InputError(
                f"{session.options.back_end} needs fixed sizes; "
                f"give axis {sizes.index(DYNAMIC)} of `{each.name}` a number from 0 up"
            )
    return dict(given) if session.trace.edits else checked_pins(session.trace.graph, given)


@panel.callback(Input("target-form", "pinned"), running=[(Output("target-pin", "disabled"), True, False)])
def pin(session: Session, submitted: dict[str, Any] | None) -> None:
    from optimizer.analysis.samples.edited import batch_axes

    if submitted:
        kept = {each.name: each.sizes for each in pinnable_inputs(session.trace.graph) if each.sizes}
        trace, sizes = session.trace, _sizes(session, submitted)
        changes: dict[str, Any] = {"target": _chosen(session, submitted)}
        # Pins come before the edits, so they take the loaded names, and leave a new batch to its edit.
        for name, axis in batch_axes(trace.at(trace.edits)).items():
            if typed := sizes.get(name):
                changes["batch"], sizes[name] = typed[axis], (*typed[:axis], DYNAMIC, *typed[axis + 1 :])
        loaded = {new: old for old, new in trace.renamed().items()}
        changes["input_shape"] = kept | {loaded.get(name, name): each for name, each in sizes.items()}
        bridge.open_run(rerun_with(session, changes))


@panel.slow_callback(Output("target-compiled", "data"), Input("target-form", "submitted"), name=_BUILD)
def run_compiler(session: Session, job: Job[Any], submitted: dict[str, Any]) -> bool:
    from optimizer.debug.compilers.compilation import compile_result
    from optimizer.runtimes.compilers import find_compiler

    def tell(side: str) -> None:
        job.progress = f"Compiling {side}…"

    sizes, compiler = _sizes(session, submitted), find_compiler(_chosen(session, submitted), cancel=job)
    compilation = compile_result(session.result(), compiler, sizes, tell)
    if not job.is_set():
        session.memory.compilation = compilation
    return True


def measurement_json(session: Session) -> dict[str, Any]:
    """The compiler's figures by step, and the sizes at which it built. No sizes means no measurement."""
    build = session.memory.orders.get(_BUILD)
    # Ask this before reading the result, or a build that ends between the two would be missed.
    is_compiling = build is not None and build.is_running
    compilation = session.memory.compilation
    return {
        "measured": measured_json(session.result(), compilation),
        "sizes": compilation and sizes_text(compilation.inputs),
        "measuredFor": compilation and compilation.platform.named(session.options.back_end),
        "isCompiling": is_compiling,
    }


@endpoint("measurement", method="POST")
def measurement(session: Session) -> dict[str, Any]:
    if (build := session.memory.orders.get(_BUILD)) is not None:
        with suppress(InputError):  # the Target tab shows the error
            build.poll()
    found = measurement_json(session)
    return {"answer": None if found["isCompiling"] else found}


def _foreseen_failure(name: str, found: Deployment, tone: str) -> Any:
    causes = [html.P(prose(cause)) for cause in found.causes()]
    return found.verdict and html.Div(
        [html.B(f"The {name} {found.verdict}"), *causes], id=f"{name}-fails", className=f"notice stack {tone}"
    )


def _platform(platform: Platform) -> Any:
    return platform.chip and html.P(str(platform), id="target-platform")


@panel.callback(Output("target-figures", "children"), panel.run, _COMPILED)
def show_figures(session: Session, *_: Any) -> list[Any]:
    result, compilation = session.result(), session.memory.compilation
    if result.forecast is None:
        return []
    label = html.H3(result.forecast.target.label)
    if compilation is None:
        sides = [side.figures._asdict() for side in (result.forecast.before, result.forecast.after)]
        return [
            html.Div([label, html.Span("forecast", className="badge info")], className="row"),
            _platform(result.forecast.platform),
            before_and_after(result.trace, figure_rows(*sides, fallback=result.forecast.target.fallback)),
            (advice := result.forecast.platform.advice) and html.P(advice, className="notice bad"),
            _foreseen_failure("result", result.forecast.after, "bad"),
            _foreseen_failure("original", result.forecast.before, "info"),
            html.Small(prose(f"For this run, at {sizes_phrase(result.trace.graph)}.")),
        ]
    builds = {"original": compilation.before, "result": compilation.after}
    return [
        html.Div([label, html.Span("measured", className="badge good")], className="row"),
        _platform(compilation.platform),
        before_and_after(result.trace, figure_rows(compilation.before.figures, compilation.after.figures)),
        verdict_notice(compilation.verdict, compilation.sentence, id="target-verdict"),
        *(html.P(prose(f"The {n} does not build: {b.failure}")) for n, b in builds.items() if b.failure),
        html.Small(prose(f"For this run, at {sizes_text(compilation.inputs)}."), id="target-built-at"),
        compilation.calibration and html.Small(f"Calibrated on {compilation.calibration}."),
        html.Small(f"By {compilation.compiler}: the compiled graph, not time on a device."),
    ]


@panel.callback(Output("target-cpu", "children"), panel.step, _COMPILED)
def list_cpu_nodes(session: Session, step: int, _: int | None) -> list[Any]:
    cards: list[Any] = []
    result = session.result()
    compiled = compiled_steps(result, session.memory.compilation).get(step)
    for reason, nodes in by_reason(compiled or forecast_at(result.trace.at(step), result.options.back_end)):
        links = [
            html.Button(number, id={"on-cpu": node.key}, className="chip", title=node.label)
            for number, node in enumerate(nodes[:_MOST_NODES], 1)
        ]
        title, chips = html.B(counted(len(nodes), nodes[0].op_type)), html.Div(links, className="chips")
        cards.append(html.Div([title, prose(reason), chips], className="notice on-cpu stack"))
    where = result.options.back_end.fallback
    return [html.H3(f"{where[0].upper()}{where[1:]} {step_text(step)}"), *(cards or [muted("Nothing.")])]


@panel.callback(Input({"on-cpu": ALL}, "n_clicks"))
def visit(session: Session, clicks: list[int | None]) -> None:
    if any(clicks):
        bridge.select(ctx.triggered_id["on-cpu"])
