"""Recurrent layers and loops written out step by step, for a target that asks."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from optimizer.builders.formulas import fixed_shape, folded, formula, gathered, sliced
from optimizer.builders.materialize.reshaping import reshape
from optimizer.builders.operands import add_with_axes
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value, present, sort_subset
from optimizer.ir.operands import is_random
from optimizer.phrases import counted

_MOST_STEPS = 1024
_MOST_NODES = 16 * _MOST_STEPS  # that one Loop may become
_NODES_PER_STEP = 16
_USUAL = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
_PLAIN_ACTIVATIONS = {name.lower(): name for name in ("Relu", "Sigmoid", "Softsign", "Tanh")}

State = list[Value]  # the hidden state, and that of the cell for an LSTM


class _Direction:
    """One direction of a layer. Each cell takes the projected input of one step."""

    def __init__(self, node: Node, rewriter: Rewriter, index: int, activations: list[str]) -> None:
        self.node, self.rewriter, self.index = node, rewriter, index
        self.add, self.activations = formula(rewriter), activations
        self.size = fixed_shape(node.input(2))[2]
        self.recurrent = self.add("Transpose", self.own(node.input(2)), perm=(1, 0))
        self.biases = self.split(self.own(node.input(3)), 2) if node.optional(3) else []
        if node.op == "GRU" and not node.attr("linear_before_reset"):
            self.gating, self.proposing = (
                self.columns(self.recurrent, 0, 2),
                self.columns(self.recurrent, 2, 3),
            )

    def own(self, value: Value, axis: int = 0) -> Value:
        shape = fixed_shape(value)
        part = sliced(self.rewriter, value, axis, self.index, self.index + 1) if shape[axis] > 1 else value
        return reshape(self.rewriter, part, shape[:axis] + shape[axis + 1 :])

    def split(self, value: Value, count: int) -> list[Value]:
        width = fixed_shape(value)[-1] // count
        return _split(self.rewriter, value, -1, [width] * count)

    def columns(self, value: Value, first: int, end: int) -> Value:
        return sliced(self.rewriter, value, -1, first * self.size, end * self.size)

    def projected(self, rows: Value) -> Value:
        """The inputs of all steps in one product, with the biases that every step would add."""
        y = self.add("MatMul", rows, self.add("Transpose", self.own(self.node.input(1)), perm=(1, 0)))
        if self.node.attr("linear_before_reset") and self.biases:
            return self.add("Add", y, self.biases[0])
        return self.add("Add", y, self.add("Add", *self.biases)) if self.biases else y

    def activated(self, which: int, value: Value) -> Value:
        return self.add(self.activations[which], value)

    def rnn(self, x: Value, state: State) -> State:
        return [self.activated(0, self.add("Add", x, self.add("MatMul", state[0], self.recurrent)))]

    def gru(self, x: Value, state: State) -> State:
        add, (h,) = self.add, state
        if self.node.attr("linear_before_reset"):
            mixed = add("MatMul", h, self.recurrent)
            mixed = add("Add", mixed, self.biases[1]) if self.biases else mixed
            gating = self.columns(mixed, 0, 2)
        else:
            gating = add("MatMul", h, self.gating)
        update, reset = self.split(self.activated(0, add("Add", self.columns(x, 0, 2), gating)), 2)
        if self.node.attr("linear_before_reset"):
            kept = add("Mul", reset, self.columns(mixed, 2, 3))
        else:
            kept = add("MatMul", add("Mul", reset, h), self.proposing)
        proposal = self.activated(1, add("Add", self.columns(x, 2, 3), kept))
        return [add("Add", proposal, add("Mul", update, add("Sub", h, proposal)))]

    def lstm(self, x: Value, state: State) -> State:
        add, (h, c) = self.add, state
        entry, exit, forget, proposal = self.split(add("Add", x, add("MatMul", h, self.recurrent)), 4)
        peepholes = self.split(self.own(self.node.input(7)), 3) if self.node.optional(7) else None

        def gate(value: Value, place: int, cell: Value) -> Value:
            return self.activated(
                0, add("Add", value, add("Mul", cell, peepholes[place])) if peepholes else value
            )

        c = add(
            "Add",
            add("Mul", gate(forget, 2, c), c),
            add("Mul", gate(entry, 0, c), self.activated(1, proposal)),
        )
        return [add("Mul", gate(exit, 1, c), self.activated(2, c)), c]

    def run(self, rows: Value, steps: int, batch: int, is_reversed: bool) -> tuple[list[Value], State]:
        """The output of each step, and the last state."""
        node, add, rewriter = self.node, self.add, self.rewriter
        cell: Callable[[Value, State], State] = getattr(self, node.op.lower())
        zeros = rewriter.constant(np.zeros((batch, self.size)), rows.dtype)
        given = map(node.optional, (5, 6) if node.op == "LSTM" else (5,))
        state = [self.own(each, node.attr("layout", 0)) if each else zeros for each in given]
        lengths = node.optional(4) and reshape(rewriter, node.input(4), (batch, 1))
        inputs, outputs = _split(rewriter, self.projected(rows), 0, [batch] * steps), [zeros] * steps
        for step in range(steps)[:: -1 if is_reversed else 1]:
            new = cell(inputs[step], state)
            outputs[step] = new[0]
            if lengths:
                goes_on = add("Greater", lengths, step)
                outputs[step] = add("Where", goes_on, new[0], 0)
                new = [add("Where", goes_on, *pair) for pair in zip(new, state, strict=True)]
            state = new
        if lengths:  # onnxruntime gives zeros for a sequence of no steps, and not its first state
            state = [add("Where", add("Greater", lengths, 0), each, 0) for each in state]
        return outputs, state


def _split(rewriter: Rewriter, value: Value, axis: int, sizes: list[int]) -> list[Value]:
    if len(sizes) == 1:
        return [value]
    return rewriter.add_node(
        "Split", [value, rewriter.constant(sizes)], {"axis": axis}, outputs=len(sizes)
    ).outputs


def _joined(rewriter: Rewriter, parts: list[Value], shape: tuple[int, ...]) -> Value:
    return reshape(rewriter, rewriter.add("Concat", *parts, axis=0) if parts[1:] else parts[0], shape)


@rule("GRU", "LSTM", "RNN", on_request=True)
def unroll_recurrence(node: Node, rewriter: Rewriter) -> Outcome:
    """A recurrent layer is one product for the inputs of all steps, and then the gates of each step."""
    x, is_by_batch, direction = node.input(0), node.attr("layout", 0), node.attr("direction")
    x = rewriter.add("Transpose", x, perm=(1, 0, 2)) if is_by_batch else x
    (steps, batch, width), count = fixed_shape(x), 1 + (direction == "bidirectional")
    usual = _USUAL[node.op]
    activations = [
        _PLAIN_ACTIVATIONS.get(name.lower(), "") for name in node.attrs.get("activations", usual * count)
    ]
    if "clip" in node.attrs or node.attr("input_forget") or not all(activations):
        return Refusal("it clips, couples its gates, or has an activation with parameters")
    if len(activations) < count * len(usual):
        return Refusal("it names too few activations")
    if steps > _MOST_STEPS:
        return Refusal(f"its {steps:,} steps are more than the {_MOST_STEPS:,} that are unrolled")
    rewriter.guard.allow(steps * count * _NODES_PER_STEP)
    rows, runs = reshape(rewriter, x, (steps * batch, width)), []
    for index in range(count):
        layer = _Direction(node, rewriter, index, activations[index * len(usual) :])
        runs.append(layer.run(rows, steps, batch, bool(index) or direction == "reverse"))
    sequences, states = zip(*runs, strict=True)
    in_order = [output for step in zip(*sequences, strict=True) for output in step]
    results = [_joined(rewriter, in_order, (steps, count, batch, layer.size))]
    results += [
        _joined(rewriter, list(last), (count, batch, layer.size)) for last in zip(*states, strict=True)
    ]
    if is_by_batch:
        results = [
            rewriter.add("Transpose", y, perm=(2, 0, 1, 3) if y.rank == 4 else (1, 0, 2)) for y in results
        ]
    rewriter.replace(node, *results)
    return f"It is written out for its {counted(steps, 'step')}{' in both directions' * (count - 1)}."


class _Rounds:
    """Copies of a body, which hands some values on to its next round and lists the others."""

    def __init__(self, owner: Node, rewriter: Rewriter, carried: list[Value]) -> None:
        (self.body,) = owner.bodies
        if any(each.bodies or is_random(each) for each in self.body.nodes):
            raise Refusal("its body holds a branch, a loop or a random operator")
        self.owner, self.rewriter, self.carried = owner, rewriter, carried
        self.nodes = sort_subset(self.body.nodes, owner)
        self.listed: list[list[Value]] = []

    def add(self, *arguments: Value) -> list[Value]:
        """One more copy, with what is constant in it folded. Returns its outputs."""
        if len(self.listed) >= _MOST_STEPS or len(self.listed) * len(self.nodes) > _MOST_NODES:
            raise Refusal("it has too many rounds to unroll")
        values: dict[Value | None, Value | None] = dict(zip(self.body.inputs, arguments, strict=True))
        for old in self.nodes:
            new = self.rewriter.clone(old, [values.get(each, each) for each in old.inputs])
            made = folded(self.rewriter, new) if new.is_standard else new.outputs
            values.update(zip(old.outputs, made, strict=True))
        results = present(values.get(each, each) for each in self.body.outputs)
        own = results[len(results) - len(self.owner.outputs) :]
        self.carried = own[: len(self.carried)]
        self.listed.append(own[len(self.carried) :])
        return results

    def finish(self) -> str:
        rewriter, count = self.rewriter, len(self.listed)
        if not count:
            raise Refusal("it never runs")
        first, *later = ([y.shape for y in each] for each in self.listed)
        if any(shapes != first or None in shapes for shapes in later):
            raise Refusal("an output that it lists may change its shape between rounds")
        rewriter.guard.allow(count * len(self.nodes))
        stacks = [
            rewriter.add("Concat", *(add_with_axes(rewriter, "Unsqueeze", y, [0]) for y in each), axis=0)
            for each in zip(*self.listed, strict=True)
        ]
        rewriter.replace(self.owner, *self.carried, *stacks)
        return f"Its body is written out for each of its {counted(count, 'round')}."


@rule("Loop", on_request=True)
def unroll_loop(node: Node, rewriter: Rewriter) -> Outcome:
    """A Loop whose number of rounds does not depend on the data is that many copies of its body."""
    rounds, limit = _Rounds(node, rewriter, present(node.inputs[2:])), node.optional(0)
    # Some exporters declare both as vectors of one element, and onnxruntime then feeds them so.
    shape, flag = ((1,) * bool(_declared_rank(rewriter, each)) for each in rounds.body.inputs[:2])
    first = node.optional(1)
    goes_on = rewriter.constant(np.full(flag, not first or bool(_known(first))))
    while (not limit or len(rounds.listed) < _known(limit)) and _known(goes_on):
        counter = rewriter.constant(np.full(shape, len(rounds.listed)), TensorProto.INT64)
        goes_on, *_ = rounds.add(counter, goes_on, *rounds.carried)
        if not first and not _known(goes_on):
            return Refusal("it has no condition, yet its body ends it, where runtimes differ")
    return rounds.finish()


@rule("Scan", on_request=True)
def unroll_scan(node: Node, rewriter: Rewriter) -> Outcome:
    """A Scan is one copy of its body for each element of its sequences."""
    if rewriter.opset < 9 or any(
        any(value) for name, value in node.attrs.items() if name.startswith("scan_")
    ):
        return Refusal("it runs backwards, or along another axis than the first")
    inputs, count = present(node.inputs), node.attr("num_scan_inputs")
    rounds = _Rounds(node, rewriter, inputs[:-count])
    for step in range(fixed_shape(inputs[-1])[0]):
        rounds.add(
            *rounds.carried, *(gathered(rewriter, each, 0, np.array(step)) for each in inputs[-count:])
        )
    return rounds.finish()


def _declared_rank(rewriter: Rewriter, value: Value) -> int:
    declared = rewriter.graph.declared.get(value)
    return len(declared.type.tensor_type.shape.dim) if declared else 0


def _known(value: Value) -> int:
    if not (elements := value.ints()):
        raise Refusal("the number of its rounds depends on the data")
    return elements[0]


RULES = (unroll_recurrence, unroll_loop, unroll_scan)
