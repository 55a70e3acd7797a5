"""Notices about options that change the interface, or that had no effect."""

from __future__ import annotations

from collections.abc import Iterator

from optimizer.engine.options import TABLE, flag_of
from optimizer.engine.rewriter import Rewriter
from optimizer.passes import layout, rank
from optimizer.passes.rank import give_notice
from optimizer.phrases import listed
from optimizer.run.interface import batch_axes, left_open, pinned_notice
from optimizer.shapes.inputs import describe_inputs, fixed_anyway, open_inputs


def give_notices(rewriter: Rewriter, is_whole: bool) -> None:
    """A run is not whole if it was cancelled, or stopped after a step."""
    rewriter.pass_name = ""
    ending = rewriter.unreached_skips() if is_whole else _unfinished(rewriter)
    for reason in (
        *_cut(rewriter),
        *filter(None, [pinned_notice(rewriter.trace)]),
        *left_open(rewriter.trace),
        *_open(rewriter),
        *_idle(rewriter),
        *fixed_anyway(rewriter.graph, batch_axes(rewriter.trace)),
        *ending,
    ):
        rewriter.remark("", reason, notice=True)
    if not is_whole and rank.PASS.name in rewriter.trace.passes:
        give_notice(rewriter)


def _cut(rewriter: Rewriter) -> Iterator[str]:
    if rewriter.options.cut_from or rewriter.options.cut_to:
        graph = rewriter.graph
        inputs = [each["name"] for each in describe_inputs(graph)]
        outputs = [info.name for info in graph.proto.graph.output]
        takes, gives = (listed([f"`{name}`" for name in side] or ["nothing"]) for side in (inputs, outputs))
        yield f"The model is cut: it takes {takes}, and gives {gives}."


def _open(rewriter: Rewriter) -> Iterator[str]:
    target, graph = rewriter.target, rewriter.graph
    if target.fixed_sizes and (names := [f"`{name}`" for name in open_inputs(graph)]):
        yield (
            f"{target} needs fixed sizes, and those of {listed(names[:5] + ['more'] * (len(names) > 5))} "
            "are open. Pin them with --input-shape."
        )


def _idle(rewriter: Rewriter) -> Iterator[str]:
    """Options that had no effect, which the user would otherwise not notice."""
    options, trace = rewriter.options, rewriter.trace
    for name, row in TABLE.items():
        if row.needs and row.needs not in trace.passes and getattr(options, name) != row.default:
            yield f"{flag_of(name)} needs the pass {row.needs}, which is switched off"
    if options.keep_float32 and not options.precision:
        yield "--keep-float32 does nothing without --precision float16"
    if options.keep_layout:
        nodes = [*trace.first_nodes, *(node for step in trace.steps for node in step.added)]
        names = {name for node in nodes for name in (node.op_type, node.label, node.name)}
        for name in options.keep_layout:
            if name not in names:
                yield f"--keep-layout {name} names no operator or node of this model"


def _unfinished(rewriter: Rewriter) -> Iterator[str]:
    from optimizer.passes.layout.interface import ports_to_change
    from optimizer.passes.layout.lowering import has_operators_to_lower
    from optimizer.passes.opset.driving import needed

    options, trace = rewriter.options, rewriter.trace
    ended = f"The run was cut short after step {len(trace.steps)}, so"
    if options.stop_after is not None and options.stop_after < trace.edits:
        yield f"--stop-after holds no edit back, so the run ends after step {trace.edits}."
    if needed(rewriter):
        yield f"{ended} the model is still at opset {rewriter.opset}."
    if layout.PASS.name not in trace.passes:
        return
    if options.io_layout == "free":
        yield f"{ended} inputs and outputs may not have their cheapest layout."
    elif options.io_layout != "keep" and (ports := ports_to_change(rewriter)):
        names = listed([f"the {port.kind} `{port.name}`" for port in ports])
        yield f"{ended} the layout {options.io_layout.upper()} is missing from {names}."
    if options.layout and has_operators_to_lower(rewriter):
        yield f"{ended} some operators are still channels-first."
