"""What callers must change, derived from the inputs and outputs of the export."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from optimizer.engine.trace import Trace
from optimizer.ir.dims import Shape, format_shape
from optimizer.ir.graph import Value
from optimizer.ir.types import type_name
from optimizer.phrases import listed
from optimizer.shapes.inputs import describe_inputs, is_pinned, shared_names

HEADING = "Callers must change:"


def changes(trace: Trace) -> Iterator[str]:
    """A line for each input or output that has another name, type or layout, or other sizes."""
    io, narrowed = trace.io(len(trace.steps)), _narrowed(trace)
    loaded, edited, batched = trace.interface(0), trace.interface(), batch_axes(trace)
    for old, new in zip(loaded.inputs, edited.inputs, strict=True):
        name = new.name
        if name != old.name:
            yield f"input {old.name} is now named {name}"
        parts = [f"transpose(old, {list(io[name])})"] if name in io else []
        if old.name in batched:
            parts.append(_difference(old, new, io.get(name), "took"))
        elif old.name in narrowed:
            before, now = narrowed[old.name]
            laid_out = [now[axis] for axis in io.get(name, range(len(now)))]
            parts.append(f"only {format_shape(laid_out)}, where it took {format_shape(before)}")
            spread = [
                f"`{dim}`"
                for axis, dim in enumerate(before)
                if now[axis] != dim and not is_pinned(trace.graph, old.name, axis)
            ]
            if spread:
                parts.append(f"since it shares the name {listed(spread)} with a pinned input")
        if parts:
            yield f"input {name} now takes {', '.join(parts)}"
    for slot, (name, new) in enumerate(zip(edited.output_names, edited.outputs, strict=True)):
        parts = [f"transpose(old, {list(io[name])})"] if name in io else []
        if slot >= len(loaded.outputs):
            yield f"output {name} is new, at position {slot}"
        else:
            old, old_name = loaded.outputs[slot], loaded.output_names[slot]
            if name != old_name:
                yield f"output {old_name} is now named {name}"
            if old is not new and (old.dtype, format_shape(old.shape)) != (
                new.dtype,
                format_shape(new.shape),
            ):
                parts.append(_difference(old, new, io.get(name), "gave"))
        if parts:
            yield f"output {name} now gives {', '.join(parts)}"


def batch_axes(trace: Trace) -> dict[str, int]:
    """The axes that --batch has changed, by the names of the inputs as loaded."""
    if not trace.edits:
        return {}
    from optimizer.analysis.samples import edited  # it brings the runtimes, which a plain run does not need

    loaded = {new: old for old, new in trace.renamed().items()}
    return {loaded.get(name, name): axis for name, axis in edited.batch_axes(trace.at(trace.edits)).items()}


def _difference(old: Value, new: Value, perm: Sequence[int] | None, verb: str) -> str:
    shape = [new.shape[axis] for axis in perm] if perm and new.shape else new.shape
    now, was = (f"{type_name(value.dtype)} " * (old.dtype != new.dtype) for value in (new, old))
    return f"{now}{format_shape(shape)}, where it {verb} {was}{format_shape(old.shape)}"


def pinned_notice(trace: Trace) -> str | None:
    """`changes` as one sentence, for the report and the page."""
    return f"{HEADING} {'; '.join(changes(trace))}." if _narrowed(trace) and any(changes(trace)) else None


def left_open(trace: Trace) -> Iterator[str]:
    """Notices for sizes that stay dynamic although an input with the same dimension name is pinned."""
    graph, shapes = trace.graph, _shapes(trace)
    for name, places in shared_names(graph).items():
        sizes = {graph.pinned[each][axis] for each, axis in places if is_pinned(graph, each, axis)}
        still_open = [
            f"`{each}`"
            for each, axis in places
            if each not in graph.pinned and (shape := shapes.get(each)) and not isinstance(shape[axis], int)
        ]
        if len(sizes) == 1 and still_open:
            yield (
                f"The size `{name}` stays open in {listed(still_open, 3)}; "
                f"--input-shape {name}={sizes.pop()} pins it in all inputs."
            )


def _shapes(trace: Trace) -> dict[str, Shape | None]:
    return {value.name: value.shape for value in trace.first_inputs}


def _narrowed(trace: Trace) -> dict[str, tuple[list[int | str], list[int | str]]]:
    """The sizes of each input that pins reached: as declared, and now, both in the original layout."""
    shapes, found = _shapes(trace), {}
    for each in describe_inputs(trace.graph) if trace.graph.pinned else ():
        shape = shapes.get(each["name"]) or ()
        before = each["dims"] or ["?"] * len(shape)
        now = [size if isinstance(size, int) else dim for size, dim in zip(shape, before, strict=True)]
        if now != before:
            found[each["name"]] = before, now
    return found
