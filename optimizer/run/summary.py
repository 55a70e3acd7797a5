"""What `optimize` prints at its end, and a notebook shows of a result."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from optimizer.ir.graph import Graph
from optimizer.phrases import byte_size, counted, input_sizes, listed
from optimizer.run import interface
from optimizer.run.equalities import relied_on
from optimizer.shapes.inputs import open_inputs

if TYPE_CHECKING:
    from optimizer.analysis.costs import Costs
    from optimizer.run.result import Result

_MOST_NOTICES = 8
_MOST_NAMES = 3
_COSTS = {"macs": "multiply-adds", "parameters": "parameters", "peak_bytes": "peak activations"}
FIXED_SIZES = "the fixed sizes of the model"


def notices(result: Result) -> list[str]:
    """Each notice once, however many nodes it concerns. What callers must change is in the summary."""
    told = interface.pinned_notice(result.trace)
    texts = list(
        dict.fromkeys(
            f"note: {remark.rule}: {remark.reason}" if remark.rule else f"note: {remark.reason}"
            for remark in result.remarks
            if remark.notice and remark.reason != told
        )
    )
    if (more := len(texts) - _MOST_NOTICES) > 0:
        texts[_MOST_NOTICES:] = [f"note: {more} more; --report lists them under `remarks`"]
    return texts


def before_and_after(result: Result) -> Iterator[str]:
    totals = result.trace.totals()
    before, after = (totals[step] for step in result.trace.ends)
    rows = [
        ("with edits" if result.trace.edits else "", "before", "after"),
        ("nodes", f"{before.nodes:,}", f"{after.nodes:,}"),
        ("Transposes", f"{before.transposes:,}", f"{after.transposes:,}"),
        ("bytes moved", byte_size(before.transpose_bytes), byte_size(after.transpose_bytes)),
    ]
    for title, left, right in rows:
        yield f"{title:12}{left:>11}{right:>11}"
    per_pass = Counter(step.pass_name for step in result.steps)
    shares = ", ".join(f"{name} {count:,}" for name, count in per_pass.items())
    yield f"{'steps':23}{len(result.steps):>11,}{shares and f'  ({shares})'}"
    if result.forecast:
        yield from result.forecast.lines()
    if result.options.target is None:
        yield "These count the file. An NPU lays a model out in its own way, and needs --target."
    if lines := [f"  {line}" for line in interface.changes(result.trace)]:
        yield from (interface.HEADING, *lines)


def cost_rows(sides: Sequence[Costs]) -> Iterator[tuple[str, ...]]:
    for name, title in _COSTS.items():
        shown = byte_size if name == "peak_bytes" else "{:,}".format
        yield title, *("unknown" if (n := costs.totals[name]) is None else shown(n) for costs in sides)


def sizes_phrase(graph: Graph) -> str:
    """At which sizes the counted figures hold."""
    names = {
        info.name
        for info, was in zip(graph.main.proto.input, graph.proto.graph.input, strict=True)
        if was.name in graph.pinned
    }
    shapes = {value.name: value.static_shape for value in graph.main.inputs if value.name in names}
    pinned = {name: shape for name, shape in shapes.items() if shape is not None}
    kinds: dict[str, Mapping[str, Sequence[int] | None]] = {"pinned": pinned, "nominal": open_inputs(graph)}
    parts = [f"the {kind} sizes {input_sizes(inputs)}" for kind, inputs in kinds.items() if inputs]
    return " and ".join(parts) or FIXED_SIZES


def sizes_sentence(graph: Graph) -> str:
    advice = "; --input-shape sets others" if open_inputs(graph) else ""
    return f"Counted at {sizes_phrase(graph)}{advice}."


def cost_notes(sides: Sequence[Costs]) -> Iterator[str]:
    if left_out := [node.op_type for costs in sides for node in costs.uncounted]:
        yield f"The multiply-adds of {_few(left_out)} are left out where the operator or a size is unknown."
    if any(costs.peak_bytes is None for costs in sides):
        yield "The sizes behind an unknown operator are unknown, and so are their activations."


def cost_lines(sides: Sequence[Costs]) -> Iterator[str]:
    for title, left, right in (("", "before", "after"), *cost_rows(sides)):
        yield f"{title:22}{left:>16}{right:>16}"
    yield from cost_notes(sides)


def caveat(result: Result, is_checked: bool) -> str:
    """The export's unverified assumptions, in one line. --verify does not test those on dimension names."""
    sentences = [] if is_checked else ["The outputs were not checked; --verify does that."]
    if equalities := relied_on(result.trace):
        steps = {step for each in equalities for step in each["steps"]}
        names = _few([each["name"] for each in equalities])
        inputs = _few([place["input"] for each in equalities for place in each["dimensions"]])
        sentences.append(
            f"{counted(len(steps), 'step')} relied on the inputs {inputs} having equal sizes where "
            f"they share the dimension name{'s' * (len(equalities) > 1)} {names}; "
            "if not, leave --trust-dim-names out."
        )
    return " ".join(sentences)


def _few(names: list[str]) -> str:
    return listed((f"`{name}`" for name in dict.fromkeys(names)), _MOST_NAMES)
