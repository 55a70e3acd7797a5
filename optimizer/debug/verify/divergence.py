"""The first tensor that a step changed, with its elements before and after."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from optimizer.analysis.closeness import Distance, distance
from optimizer.debug.verify.comparison import exported
from optimizer.debug.verify.precision import FLOAT16, FLOAT32
from optimizer.debug.verify.reference import Reference
from optimizer.debug.verify.verdict import figure
from optimizer.engine.trace import Rewire, Snapshot, Step
from optimizer.export.schedule import written_order
from optimizer.ir.graph import Node, Value
from optimizer.ir.tensor import Array
from optimizer.run.result import Result
from optimizer.runtimes.runtime import CannotRun

_MOST_TENSORS = 32  # besides the model's outputs


@dataclass(frozen=True)
class Divergence:
    name: str
    before: Array
    after: Array
    distance: Distance
    optimized: bool = False  # only with onnxruntime's optimizer on

    def sentence(self) -> str:
        how = self.distance.note or f"it is off by {figure(self.distance.error)} of its range"
        lead = "The first tensor to differ is"
        if self.optimized:
            lead = "With onnxruntime's optimizer on, the step changes the output"
        return f"{lead} `{self.name}` {list(self.before.shape)}: {how}."


def first_divergence(
    result: Result, reference: Reference, step: Step, optimized: bool = False
) -> Divergence | None:
    """None where the model after the step does not run."""
    before, after = result.trace.at(step.index - 1), result.trace.at(step.index)
    # Reading a tensor in between would keep the optimizer from fusing across it.
    pairs = _outputs(before, after) if optimized else _counterparts(step, before, after)
    try:
        olds = _elements(result, reference, before, [old for old, _ in pairs], optimized)
        news = _elements(result, reference, after, [new for _, new in pairs], optimized)
    except CannotRun:
        return None
    found = [
        Divergence(old.name, a, b, distance(a, b), optimized)
        for (old, _), old_runs, new_runs in zip(pairs, olds, news, strict=True)
        for a, b in zip(old_runs, new_runs, strict=True)
        if isinstance(a, np.ndarray) and isinstance(b, np.ndarray)
    ]
    beyond_rounding = (each for each in found if each.distance.error > _rounding(each))
    worst = max(found, key=lambda each: each.distance.error, default=None)
    return next(beyond_rounding, worst if worst and worst.distance.error else None)


def _rounding(divergence: Divergence) -> float:
    if divergence.distance.is_count:
        return 0
    return FLOAT16 if divergence.before.dtype == np.float16 else FLOAT32


def _counterparts(step: Step, before: Snapshot, after: Snapshot) -> list[tuple[Value, Value]]:
    """Values before and after the step that should be equal, the earliest first."""
    touched = [change.node for change in step.changes if isinstance(change, Rewire)]
    pairs = [*step.replaced, *((value, value) for node in touched for value in _outermost(node).outputs)]
    order = {node: place for place, node in enumerate(before.sorted_nodes())}
    pairs = [(old, new) for old, new in pairs if _is_readable(old, before) and _is_readable(new, after)]
    pairs = [(old, new) for old, new in pairs if old is not new or not old.const]
    pairs.sort(key=lambda pair: order[pair[0].producer] if pair[0].producer else -1)
    return list(dict.fromkeys([*pairs[:_MOST_TENSORS], *_outputs(before, after)]))


def _outputs(before: Snapshot, after: Snapshot) -> list[tuple[Value, Value]]:
    main = before.graph.main
    return list(zip(before.outputs(main), after.outputs(main), strict=True))


def _outermost(node: Node) -> Node:
    """Values inside a body cannot be fetched, so the enclosing If or Loop is compared instead."""
    while node.scope.owner is not None:
        node = node.scope.owner
    return node


def _is_readable(value: Value, model: Snapshot) -> bool:
    if value.const or value.producer is None:
        return value.const is not None or (value in model.inputs and not model.graph.has_default(value))
    return bool(value.name) and value.producer in model.nodes and value.producer.scope.owner is None


def _elements(
    result: Result, reference: Reference, model: Snapshot, values: list[Value], optimized: bool
) -> list[list[object]]:
    """For each value, its elements in each run."""
    with exported(result, model.position) as program:
        nodes = [node for node in written_order(model) if node.scope.owner is None]
        written = dict(zip(nodes, program.proto.graph.node, strict=True))
        names = {
            value: written[value.producer].output[value.producer.outputs.index(value)]
            if value.producer
            else value.name
            for value in values
            if not value.const
        }
        answers = reference.run(replace(program, tensors=list(names.values()), optimized=optimized))
    return [
        [answer[names[value]] if value in names else value.numpy() for answer in answers] for value in values
    ]
