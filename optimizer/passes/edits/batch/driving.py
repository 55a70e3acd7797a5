"""The rule of `--batch`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.dims import Dim, Shape, contradict, format_shape, symbol, symbols_of
from optimizer.ir.graph import Value
from optimizer.passes.edits.batch.following import Change, Follower
from optimizer.passes.edits.batch.inputs import follow_batch
from optimizer.passes.edits.batch.places import Obstacle, Place
from optimizer.passes.edits.batch.rewriting import Resizer
from optimizer.passes.edits.editor import HandEditor
from optimizer.phrases import listed


@rule()
def change_batch(_: None, editor: HandEditor, wish: int | str) -> Outcome:
    """The model takes the batch that --batch gives, once it is shown that no node mixes the samples."""
    graph, main = editor.graph, editor.graph.main
    new: Dim = wish if isinstance(wish, int) else symbol(graph.next_id(), wish, typical=1)
    plan = follow_batch(editor, new)
    inputs = {value: plan.places[value] for value in main.inputs if value in plan.places}
    was = {(editor.before[value].shape or ())[place.axis] for value, place in inputs.items()}
    if was == {new}:
        return None
    _declare(editor, inputs, wish)
    for node in reversed(graph.sorted_nodes()):  # the batch was not followed into nodes that nothing reads
        if node.alive and not node.scope.is_sealed and not any(value.is_used for value in node.outputs):
            editor.remove(node)
    moves = {
        slot: move for slot, value in enumerate(main.outputs) if (move := _output_move(plan, value, inputs))
    }
    outputs = [
        moves[slot].wanted if slot in moves else plan.places.get(v) for slot, v in enumerate(main.outputs)
    ]
    editor.describe(
        batch={
            "old": plan.batch,
            "inputs": [inputs[value].axis if value in inputs else None for value in main.inputs],
            "outputs": [
                _described(v, place, plan.batch) for v, place in zip(main.outputs, outputs, strict=True)
            ],
        }
    )
    for each in symbols_of(new):
        each.least = 1  # no model took an empty batch before, so no Reshape need allow for one
    resizer = Resizer(editor, plan, new)
    for slot, move in moves.items():
        editor.anchor = main.outputs[slot].producer
        editor.set_output(main, slot, moved := resizer.changed(main.outputs[slot], move))
        resizer.shapes[main.outputs[slot]] = moved.shape or ()
    editor.infer_with({value.name: resizer.shapes[value] for value in inputs})
    _confirm(resizer.shapes)
    editor.conclude()
    where = listed((f"axis {place.axis} of `{value.name}`" for value, place in inputs.items()), 4)
    old = plan.batch if was == {plan.batch} else "a dynamic size"
    return f"Change the batch from {old} to {wish if isinstance(wish, int) else f'`{wish}`'}, on {where}."


def _declare(editor: HandEditor, inputs: Mapping[Value, Place], wish: int | str) -> None:
    axes = {value.name: place.axis for value, place in inputs.items()}
    ranks = {value.name: value.rank or 0 for value in inputs}
    for info in editor.header.input:
        dims = info.type.tensor_type.shape.dim
        while len(dims) < ranks.get(info.name, 0):  # only --input-shape gave it a rank
            dims.add()
        for axis, dim in enumerate(dims):
            if axis != axes.get(info.name):
                if dim.dim_param == wish:
                    raise Refusal(f"axis {axis} of `{info.name}` has that name already; choose another")
            elif isinstance(wish, int):
                dim.dim_value = wish
            else:
                dim.dim_param = wish


def _output_move(plan: Follower, value: Value, inputs: Mapping[Value, Place]) -> Change | None:
    """Where a batch of 1 leaves a choice, an output has one sample after the other on its first axis."""
    place, shape = plan.places.get(value), value.shape
    if place is None or shape is None or plan.batch > 1:
        return None
    if place.is_added and not place.axis and shape[:1] != (1,):
        return None
    if place.is_own(shape, 1) and not place.is_added and (not place.is_guess or shape[0] != 1):
        return None
    # A state that is fed back keeps the axis of its input.
    alike = (each for other, each in inputs.items() if other.shape == shape)
    wanted = next(alike, Place(0, shape[0]) if shape else Place(0, is_added=True))
    return None if wanted == place else Change(shape, place, shape, wanted)


def _described(value: Value, place: Place | None, batch: int) -> dict[str, Any] | None:
    """For the check, which knows only arrays. -1 stands for the rest of the axis."""
    if place is None:
        return None
    sizes = (place.outer(value.shape or (), batch), place.inner)
    outer, inner = (size if isinstance(size, int) else -1 for size in sizes)
    if outer == inner == -1:
        raise Refusal(f"the batch would lie between two dynamic sizes of `{value.name}`; pin one")
    return {"axis": place.axis, "added": place.is_added, "outer": outer, "inner": inner}


def _confirm(planned: Mapping[Value, Shape]) -> None:
    """Inference must agree with the plan, whose formulas are often the shorter ones."""
    for value, shape in planned.items():
        if value.producer and value.producer.alive:
            if value.shape is not None and contradict(value.shape, shape):
                fault = f"would give {format_shape(value.shape)}, and not {format_shape(shape)}"
                raise Obstacle(value.producer, fault)
            if not any(each.opaque for size in shape for each in symbols_of(size)):
                value.shape = shape
