"""The two rewrites. Each leaves every other node the types that it had, so any subset of them is valid."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.engine.state import RunState
from optimizer.ir import traits
from optimizer.ir.graph import Node, Scope, Value
from optimizer.ir.tensor import Array, Tensor
from optimizer.passes.precision.operators import HALF, SINGLE, Slots, narrows, widens
from optimizer.passes.precision.placement import is_layer
from optimizer.phrases import byte_size, listed

_MOST_NODES = 6  # in one step, which is what the page shows at a readable size
_halves: RunState[dict[Value, Value]] = RunState(lambda _: {})


def in_steps(nodes: Sequence[Node]) -> list[list[Node]]:
    """Connected runs of a few nodes, each with one layer at most. `nodes` has producers first."""
    steps: list[list[Node]] = []
    place: dict[Node | None, int] = {}
    for node in nodes:
        at = max((place.get(value.producer, -1) for value in node.inputs if value), default=-1)
        is_open = at >= 0 and len(steps[at]) < _MOST_NODES and steps[at][0].scope is node.scope
        if not is_open or (is_layer(node) and any(map(is_layer, steps[at]))):
            at = len(steps)
            steps.append([])
        steps[at].append(node)
        place[node] = at
    return steps


@rule()
def convert_to_float16(
    _: Node, rewriter: Rewriter, nodes: Sequence[Node], slots: Mapping[Node, Slots]
) -> Outcome:
    """Nodes compute in float16, with their weights. Casts mark the border, and move on with each step."""
    weights = {value.const for node in nodes for value in slots[node].values(node) if value.const}
    for node in nodes:
        convert(node, rewriter, slots[node])
    rewriter.legality.check(rewriter.verdicts())
    saved = sum(tensor.raw_bytes for tensor in weights) // 2
    saving = f", with {byte_size(saved)} less of weights" if saved >= 1000 else ""
    return f"{listed((node.label for node in nodes), 2)} compute{'s' * (len(nodes) == 1)} in float16{saving}."


@rule()
def store_in_float16(_: Node | None, rewriter: Rewriter, weight: Value) -> Outcome:
    """A large weight of a node that computes in float32 is stored in float16, behind a Cast."""
    assert weight.const
    readers = weight.consumers
    store(weight, rewriter)
    rewriter.legality.check(rewriter.verdicts())
    rewriter.match(*readers)
    saved, names = byte_size(weight.const.raw_bytes // 2), listed((node.label for node in readers), 2)
    return f"{weight.name} is stored in float16, which saves {saved}, and is read as float32 by {names}."


def convert(node: Node, rewriter: Rewriter, slots: Slots) -> None:
    rewriter.anchor = node
    inputs = list(node.inputs)
    for slot in slots.inputs:
        inputs[slot] = _narrowed(node.input(slot), node.scope, rewriter)
    attrs: dict[str, object] = {}
    if node.op == "Cast" and slots.outputs:
        attrs["to"] = HALF
    elif node.op == "ConstantOfShape":
        attrs["value"] = _halved(node.attr("value") or Tensor.of(np.zeros(1, np.float32)))
    successor = rewriter.clone(node, inputs, **attrs)
    for slot, (old, new) in enumerate(zip(node.outputs, successor.outputs, strict=True)):
        new.dtype, new.shape = HALF if slot in slots.outputs else old.dtype, old.shape
        if slot not in slots.outputs:
            rewriter.replace(old, new)
        elif old.is_used:
            _hand_over(old, new, rewriter)


def store(weight: Value, rewriter: Rewriter) -> None:
    readers = weight.consumers
    rewriter.anchor = first = min(readers, key=lambda node: node.position)
    scope = first.scope if all(first.scope.encloses(n.scope) for n in readers) else rewriter.graph.main
    wide = rewriter.add_node("Cast", [_narrowed(weight, scope, rewriter)], {"to": SINGLE}, scope=scope).output
    wide.name = f"{weight.name}_float32"
    for node, slot in list(weight.uses):
        rewriter.set_input(node, slot, wide)


def _halved(tensor: Tensor) -> Tensor:
    def rounded(array: Array) -> Array:
        with np.errstate(over="ignore"):  # a bound that stands for none
            return array.astype(np.float16)

    return tensor.mapped(rounded, dtype=HALF)


def _narrowed(value: Value, scope: Scope, rewriter: Rewriter) -> Value:
    if value.const:
        halves = _halves(rewriter)
        if value not in halves:
            halves[value] = rewriter.constant(_halved(value.const), name=value.name)
        return halves[value]
    if value.producer and widens(value.producer):
        return value.producer.input(0)
    for cast in value.consumers:
        if narrows(cast) and cast.scope.encloses(scope):
            return cast.output
    narrow = rewriter.add("Cast", value, to=HALF)
    narrow.name = f"{value.name}_float16"
    return narrow


def _hand_over(old: Value, new: Value, rewriter: Rewriter) -> None:
    """Readers of float16 take `new`, and the others a Cast of it. The tensor keeps its name where it can."""
    for reader in old.consumers:
        if narrows(reader) and not reader.output.is_output:
            rewriter.replace(reader, new)
        elif reader.op in traits.SIZE_READERS:
            rewriter.set_input(reader, 0, new)
    wide = rewriter.add("Cast", new, to=SINGLE)
    is_output = old.is_output
    rewriter.replace(old, wide)
    new.name, wide.name = (
        (f"{old.name}_float16", old.name) if is_output else (old.name, f"{old.name}_float32")
    )
