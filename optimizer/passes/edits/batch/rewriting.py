"""Carries out what `following.py` has planned."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from optimizer.builders.materialize.planning import Planner
from optimizer.builders.materialize.plans import build
from optimizer.builders.materialize.reshaping import available_anywhere, reshape
from optimizer.builders.operands import add_with
from optimizer.errors import Refusal
from optimizer.ir.dims import Dim, Shape, product
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.schemas import attribute_types, schema_of
from optimizer.ir.traits import SIZE_READERS
from optimizer.passes.edits.batch.following import Change, Follower, Treatment
from optimizer.passes.edits.batch.places import Obstacle, Place
from optimizer.passes.edits.editor import HandEditor
from optimizer.shapes.arguments import Unknown, elements


class Resizer:
    """Gives each tensor its new shape on the way, from which the sizes for later nodes are computed."""

    def __init__(self, editor: HandEditor, plan: Follower, new: Dim) -> None:
        self._editor, self._old, self._new = editor, plan.batch, new
        self.shapes = {v: place.resized(v.shape or (), plan.batch, new) for v, place in plan.places.items()}
        for value, shape in self.shapes.items():
            value.shape, value.content = shape, None
        for node, treatment in plan.treatments.items():
            editor.anchor = node
            try:
                self._treat(node, treatment)
            except Unknown:
                raise Obstacle(node, "computes sizes that are not known; --input-shape may help") from None
            except Refusal as refusal:
                raise Obstacle(node, f"cannot be given another batch: {refusal.reason}") from None

    def _treat(self, node: Node, treatment: Treatment) -> None:
        editor = self._editor
        if node.op in SIZE_READERS:
            return self._replace(node, [self._sizes(elements(node.output), node, node.output)])
        inputs = list(node.inputs)
        for slot, change in treatment.operands.items():
            inputs[slot] = self.changed(node.input(slot), change)
        for (body, slot), change in treatment.results.items():
            editor.anchor = body.outputs[slot].producer
            editor.set_output(body, slot, self.changed(body.outputs[slot], change))
        if treatment.view:
            return self._view(node, present(inputs), treatment, treatment.view)
        attrs = self._arguments(node, inputs, treatment.parallel.arguments if treatment.parallel else {})
        if attrs or len(inputs) > len(node.inputs):
            return self._replace(node, editor.clone(node, inputs, **attrs).outputs)
        for slot, value in enumerate(inputs):
            editor.set_input(node, slot, value)

    def _replace(self, node: Node, values: Sequence[Value]) -> None:
        for old, new in zip(node.outputs, values, strict=True):
            if old in self.shapes:
                new.shape = self.shapes[new] = self.shapes[old]
            self._editor.redirect(old, new)
        self._editor.remove(node)

    def _view(self, node: Node, inputs: Sequence[Value], treatment: Treatment, change: Change) -> None:
        editor, value = self._editor, inputs[0]
        if treatment.is_paired:
            value = editor.add(
                "GatherND", value, editor.add("Cast", inputs[1], to=TensorProto.INT64), batch_dims=1
            )
            value.shape = (self._new, *(inputs[1].shape or ())[1:-1], *(inputs[0].shape or ())[2:])
        elif treatment.picks is not None and change.place:
            rows = self._rows(value, *change.place.around(change.shape, self._old))
            value = editor.add("Gather", rows, editor.constant(treatment.picks), axis=1)
            change = change._replace(shape=(self._old, treatment.picks.size), place=Place(0))
        elif node.op == "Flatten" and self._is_in_order(change):
            sizes, axis = value.shape or (), node.attr("axis")
            if (product(sizes[:axis]), product(sizes[axis:])) == self.shapes[node.output]:
                return
        self._replace(node, [self._moved(value, change, node if node.op == "Reshape" else None)])

    def _arguments(self, node: Node, inputs: list[Value | None], wanted: Mapping[str, Any]) -> dict[str, Any]:
        """Puts those that are inputs into `inputs`, and returns the attributes."""
        opset, attrs = self._editor.opset, {}
        schema = schema_of(node.op, opset)
        formals = [each.name for each in schema.inputs] if schema else []
        for name, given in wanted.items():
            if name in formals:
                slot = formals.index(name)
                inputs += [None] * (slot + 1 - len(inputs))
                like = node.optional(slot) or (node.optional(1) if node.op == "Slice" else None)
                inputs[slot] = self._sizes(given if isinstance(given, list) else [given], node, like)
            elif name in attribute_types(node.op, opset) or name in node.attrs:
                if isinstance(given, list) and not all(isinstance(each, int) for each in given):
                    raise Refusal(f"in opset {opset} its {name} must be fixed; give --batch a number")
                attrs[name] = given
        return attrs

    def _sizes(self, sizes: Sequence[Any], near: Node | None = None, like: Value | None = None) -> Value:
        """A vector of sizes, or a tensor of them with the type and rank of `like`."""
        if not all(isinstance(size, Dim) for size in sizes):
            raise Unknown
        editor = self._editor
        available = available_anywhere(editor)
        planner = Planner(editor, available, present(near.inputs[:1]) if near else ())
        shape = () if like and like.rank == 0 else (len(sizes),)
        plan = planner.tensor(tuple(sizes), shape, like.dtype if like else TensorProto.INT64)
        return build(editor, plan, available)

    # Moving and repeating

    def changed(self, value: Value, change: Change) -> Value:
        if change.place is None:
            return self._repeated(value, change)
        wanted, goal = change.wanted, change.goal
        if product(change.shape) == product(goal):
            return self._moved(value, change)
        # It was broadcast along the axis that now holds the batch, so each sample is repeated.
        thin = (*goal[: wanted.axis], 1, *goal[wanted.axis + 1 :])
        before, behind = Place(wanted.axis).around(thin, 1)
        value = self._moved(value, change._replace(goal=(before, 1, 1, 1, behind), wanted=Place(2)))
        value = self._expanded(value, (1, wanted.outer(goal, 1) or 0, 1, wanted.inner, 1))
        return reshape(self._editor, value, wanted.resized(goal, 1, self._new))

    def _is_in_order(self, change: Change) -> bool:
        assert change.place
        now, then = change.place.around(change.shape, self._old), change.wanted.around(change.goal, self._old)
        return now[0] == then[0] or now[1] == then[1]

    def _moved(self, value: Value, change: Change, succeeds: Node | None = None) -> Value:
        assert change.place
        editor, shape = self._editor, change.wanted.resized(change.goal, self._old, self._new)
        if self._is_in_order(change) or self._new == 1:
            return reshape(editor, value, shape, succeeds)
        value = self._rows(value, *change.place.around(change.shape, self._old))
        before, behind = change.wanted.around(change.goal, self._old)
        if before != 1:
            value = self._swapped(reshape(editor, value, (self._new, before, behind)))
        return reshape(editor, value, shape, succeeds)

    def _rows(self, value: Value, before: Dim, behind: Dim) -> Value:
        """One row for each sample."""
        if before != 1:
            value = self._swapped(reshape(self._editor, value, (before, self._new, behind)))
        return reshape(self._editor, value, (self._new, before * behind))

    def _swapped(self, value: Value) -> Value:
        return self._editor.add("Transpose", value, perm=(1, 0, 2))

    def _expanded(self, value: Value, factors: Shape) -> Value:
        if set(factors) == {1}:
            return value
        result = self._editor.add("Expand", value, self._sizes(factors))
        result.shape = tuple(a * b for a, b in zip(value.shape or (), factors, strict=True))
        return result

    def _repeated(self, value: Value, change: Change) -> Value:
        editor, wanted, shape = self._editor, change.wanted, change.shape
        is_own, single = wanted.is_own(shape, self._old), wanted.resized(shape, self._old, 1)
        before, behind = wanted.around(shape, self._old)
        if change.sample is not None:
            value = editor.constant(np.ascontiguousarray(change.sample), name=value.name)
        elif self._old > 1:  # all samples have the same part
            parts = reshape(editor, value, (before, self._old, behind))
            first = add_with(editor, "Slice", parts, {"starts": [0], "ends": [1], "axes": [1]}).output
            value = reshape(editor, first, single)
        if is_own and change.may_broadcast:
            return value
        if is_own:
            value = reshape(editor, value, single)
            return self._expanded(
                value, tuple(self._new if i == wanted.axis else 1 for i in range(len(single)))
            )
        value = self._expanded(reshape(editor, value, (before, 1, behind)), (1, self._new, 1))
        return reshape(editor, value, wanted.resized(shape, self._old, self._new))
