"""Finds the batch in the inputs: its old size, and which axis of which input holds it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from optimizer.errors import Refusal
from optimizer.ir.dims import Dim, Shape, symbols_of
from optimizer.ir.graph import Value
from optimizer.ir.traits import RECURRENT
from optimizer.ir.types import ALL_FLOATS
from optimizer.passes.edits.batch.following import Follower
from optimizer.passes.edits.batch.lookahead import Fit, Lookahead, running_nodes
from optimizer.passes.edits.batch.parallel import COMBINING, Context
from optimizer.passes.edits.batch.places import Obstacle, Place
from optimizer.passes.edits.editor import HandEditor

_TRIAL = 3  # a length at which a dynamic first axis shows whether it is a sequence


def follow_batch(editor: HandEditor, new: Dim) -> Follower:
    """The first axis is the batch, unless a recurrent layer or attention shows it to be the sequence.

    A batch that is dynamic already is followed at the size 1, which also mends a Reshape that assumed that.
    """
    fed = [value for value in editor.graph.fed_inputs() if value.type is None and value.is_used]
    if unknown := [value for value in fed if value.shape is None]:
        raise Refusal(f"the input `{unknown[0].name}` has no declared shape; give it with --input-shape")
    if not (shapes := {value: value.shape for value in fed if value.shape}):
        raise Refusal("the model has no input with an axis that could be a batch")
    main = max(shapes, key=lambda value: (len(shapes[value]) > 1, _agreeing(shapes[value][0], shapes)))
    first, second = (*shapes[main], None)[:2]
    may_be_second = isinstance(second, int) and main.rank == (3 if main.dtype in ALL_FLOATS else 2)

    def along(axis: int, size: int = 1) -> Follower:
        named, others = _dynamic_axes(editor, shapes, main, axis)
        if others:  # exporters often give each input's batch a name of its own, but it may be no batch
            axes = _fixed(editor, shapes, named | others, size)
            ahead = Lookahead(running_nodes(editor.graph), axes, Context(editor.opset, size, new))
            named |= {value: 0 for value in others if ahead.fit(value, Place(0)) < Fit.BLOCKED}
        return _follow(editor, _fixed(editor, shapes, named, size), main, axis, new)

    if may_be_second:
        try:
            plan = along(0, _TRIAL)
            if isinstance(first, int):
                return plan
        except Obstacle as obstacle:
            with suppress(Obstacle):
                if obstacle.node.op not in COMBINING and _has_sequences(plan := along(1)):
                    return plan
    return along(0)


def _agreeing(size: Dim, shapes: Mapping[Value, Shape]) -> int:
    """How many inputs could have a batch of this size."""
    if not isinstance(size, int):
        return sum(not isinstance(shape[0], int) or size in shape for shape in shapes.values())
    return sum(size in (shape[:-1] or shape) for shape in shapes.values())


def _has_sequences(plan: Follower) -> bool:
    return any(
        node.op in RECURRENT
        or (node.op in ("MatMul", "Einsum") and all(v in plan.places for v in node.inputs))
        for node in plan.treatments
    )


def _dynamic_axes(
    editor: HandEditor, shapes: Mapping[Value, Shape], main: Value, axis: int
) -> tuple[dict[Value, int], dict[Value, int]]:
    """Of a dynamic batch: the axes that have its name, and the dynamic first axes of the other inputs."""
    dim, declared = shapes[main][axis], {info.name: info for info in editor.header.input}

    def name_of(value: Value, at: int) -> str:
        dims = declared[value.name].type.tensor_type.shape.dim
        return dims[at].dim_param if at < len(dims) else ""

    axes: dict[Value, int] = {}
    others: dict[Value, int] = {}
    for value, shape in shapes.items() if symbols_of(dim) else ():
        open_axes = [at for at, each in enumerate(shape) if symbols_of(each)]
        named = [
            at for at in open_axes if shape[at] == dim or name_of(value, at) == name_of(main, axis) != ""
        ]
        if named:
            axes[value] = named[0]
        elif 0 in open_axes and len(shape) > 1:
            others[value] = 0
    return axes, others


def _fixed(
    editor: HandEditor, shapes: Mapping[Value, Shape], axes: dict[Value, int], size: int
) -> dict[Value, int]:
    """Infers the graph with that size on these axes, and returns them."""
    fixed = {
        value.name: tuple(size if at == axes.get(value) else each for at, each in enumerate(shape))
        for value, shape in shapes.items()
    }
    if any(value.shape != fixed[value.name] for value in shapes):
        editor.infer_with(fixed)
    return axes


def _follow(editor: HandEditor, sure: dict[Value, int], main: Value, axis: int, new: Dim) -> Follower:
    old = (main.shape or ())[axis]
    assert isinstance(old, int)
    context, nodes = Context(editor.opset, old, new), running_nodes(editor.graph)
    sure, doubtful = {main: axis, **sure}, dict[Value, int]()
    options = {value: list(_candidates(value, old, axis)) for value in editor.graph.fed_inputs()}
    ahead = Lookahead(nodes, [*sure, *(value for value in options if options[value])], context)
    for value, axes in options.items():
        if axes and value not in sure:
            best = min(axes, key=lambda at: max(ahead.fit(value, Place(at)), Fit.AWKWARD))
            fit = ahead.fit(value, Place(best))
            if 0 in axes and value.rank != 1:
                sure[value] = best
            elif fit < Fit.BLOCKED:  # such as a recurrent state, or a length for each sample
                doubtful[value] = best

    def plan(axes: Mapping[Value, int]) -> Follower:
        places = {value: Place(at) for value, at in axes.items()}
        return Follower(nodes, places, context, Lookahead(nodes, places, context))

    try:
        return plan(sure | doubtful)
    except Obstacle as obstacle:
        with suppress(Obstacle):
            if doubtful:
                return plan(sure)
        raise obstacle


def _candidates(value: Value, batch: int, usual: int) -> Iterator[int]:
    shape: Sequence[Dim] = value.shape or ()
    for axis in dict.fromkeys([usual, 0, *range(len(shape) - 1)]):
        if axis < len(shape) and shape[axis] == batch:
            yield axis
