"""Sizes through the bodies of If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from optimizer.ir.dims import Dim, symbols_of
from optimizer.ir.graph import Node, Scope, Value
from optimizer.shapes.arguments import Sizes, axis_in, content_of
from optimizer.shapes.bounds import at_least
from optimizer.shapes.failures import taken_branch
from optimizer.shapes.fallback import without_sizes

if TYPE_CHECKING:
    from optimizer.shapes.inference import Inference

_DEEPEST_GUESS = 3  # each level of loops multiplies the work of guessing


def infer_owner(inference: Inference, node: Node) -> None:
    if node.op == "If":
        _infer_if(inference, node)
    elif node.op == "Loop":
        _infer_loop(inference, node)
    elif node.op == "Scan" and inference.graph.opset >= 9:
        _infer_scan(inference, node)
    else:
        for body in node.bodies:
            inference.infer_scope(body)


def _common(a: Sizes | None, b: Sizes | None) -> Sizes | None:
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(p if p == q else None for p, q in zip(a, b, strict=True))


def _only(value: Value) -> Dim | None:
    content = content_of(value)
    return None if content is None else content.item()


def _infer_if(inference: Inference, node: Node) -> None:
    branches = [node.attrs["then_branch"], node.attrs["else_branch"]]
    for branch in branches:
        inference.infer_scope(branch)
    if (taken := taken_branch(node)) is not None:
        branches = [taken]
    for value, a, b in zip(node.outputs, branches[0].outputs, branches[-1].outputs, strict=True):
        value.type = a.type and without_sizes(a.type)
        inference.learn(value, a.dtype or b.dtype, _common(a.shape, b.shape))


def checkpoint(scope: Scope, *others: Value) -> Callable[[], None]:
    """Returns a function that restores the shapes and contents of a scope's values to their state now."""
    before = [(value, value.shape, value.content) for value in (*_values_in(scope), *others)]

    def forget() -> None:
        for value, shape, content in before:
            value.shape, value.content = shape, content

    return forget


def _values_in(scope: Scope) -> Iterator[Value]:
    yield from scope.inputs
    for node in scope.nodes:
        yield from node.outputs
        for body in node.bodies:
            yield from _values_in(body)


def _depth(scope: Scope) -> int:
    depth = 0
    while scope.owner is not None:
        depth, scope = depth + (scope.owner.op != "If"), scope.owner.scope
    return depth


def _infer_carried(
    inference: Inference,
    body: Scope,
    firsts: Sequence[Value],
    inputs: Sequence[Value],
    outputs: Sequence[Value],
) -> list[Sizes | None]:
    """The loop-invariant sizes: assume that none changes, and weaken that up to a fixed point."""
    guesses: list[Sizes | None] = [v.shape if _depth(body) <= _DEEPEST_GUESS else None for v in firsts]
    forget = checkpoint(body)
    while True:
        for value, first, guess in zip(inputs, firsts, guesses, strict=True):
            value.type = first.type and without_sizes(first.type)
            inference.learn(value, first.dtype, guess)
        inference.infer_scope(body)
        held = [_common(guess, value.shape) for guess, value in zip(guesses, outputs, strict=True)]
        if held == guesses:
            return guesses
        guesses = held
        forget()


def _stacked(value: Value, axis: int, count: Dim | None) -> Sizes | None:
    """A body's output stacked over the iterations. Opaque sizes may mean something else in each."""
    if value.shape is None:
        return None
    shape = [None if any(symbol.opaque for symbol in symbols_of(dim)) else dim for dim in value.shape]
    shape.insert(axis_in(axis, len(shape) + 1), count)
    return shape


def _infer_loop(inference: Inference, node: Node) -> None:
    body = node.attrs["body"]
    firsts = [node.input(slot) for slot in range(2, len(node.inputs))]
    count = len(firsts)
    for value in body.inputs[:2]:
        inference.learn_type(value)
        declared = inference.graph.declared.get(value)
        if declared is not None and declared.type.tensor_type.HasField("shape"):
            inference.learn(value, 0, () if not declared.type.tensor_type.shape.dim else None)
    kept = _infer_carried(inference, body, firsts, body.inputs[2:], body.outputs[1 : 1 + count])
    trips = _trip_count(node, body)
    for slot, (value, inner) in enumerate(zip(node.outputs, body.outputs[1:], strict=True)):
        value.type = inner.type and without_sizes(inner.type)
        if slot < count:
            inference.learn(value, inner.dtype, kept[slot])
        else:  # after no iteration at all, runtimes disagree on the shape
            inference.learn(value, inner.dtype, None if trips is None else _stacked(inner, 0, trips))


def _trip_count(node: Node, body: Scope) -> Dim | None:
    """The number of iterations, if it is at least 1 and no condition can cut it short."""
    trips, condition = (node.optional(slot) for slot in (0, 1))
    goes_on = body.outputs[0]
    while (forwarder := goes_on.made_by("Identity")) is not None:
        goes_on = forwarder.input(0)
    if (condition and _only(condition) != 1) or not (goes_on is body.inputs[1] or _only(goes_on) == 1):
        return None
    count = _only(trips) if trips else None
    return count if count is not None and at_least(count, 1) else None


def _infer_scan(inference: Inference, node: Node) -> None:
    body = node.attrs["body"]
    count = len(node.inputs) - node.attrs["num_scan_inputs"]
    length = None
    for i, value in enumerate(body.inputs[count:]):
        whole = node.input(count + i)
        shape = None if whole.shape is None else list(whole.shape)
        if shape is not None:
            length = shape.pop(node.attrs["scan_input_axes"][i] if "scan_input_axes" in node.attrs else 0)
        inference.learn(value, whole.dtype, shape)
    firsts = [node.input(slot) for slot in range(count)]
    kept = _infer_carried(inference, body, firsts, body.inputs[:count], body.outputs[:count])
    axes = node.attr("scan_output_axes") or [0] * len(node.outputs)
    for slot, (value, inner) in enumerate(zip(node.outputs, body.outputs, strict=True)):
        stacked = kept[slot] if slot < count else _stacked(inner, axes[slot - count], length)
        inference.learn(value, inner.dtype, stacked)
