"""Runs a model on samples, and gathers the statistics of each of its tensors."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace

import onnx
from onnx import TensorProto, inliner

from optimizer.analysis.values.bodies import DeepStages
from optimizer.analysis.values.statistics import Statistics
from optimizer.engine.trace import Snapshot
from optimizer.ir.functions import nodes_in
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.tensor import Array, Tensor, dtype_of
from optimizer.ir.types import type_name
from optimizer.runtimes.float16 import LARGEST, truly_float16
from optimizer.runtimes.onnx_runtime import OnnxRuntime
from optimizer.runtimes.runtime import CannotRun, Feeds, Program, transposed
from optimizer.runtimes.stages import on_disk

_AS_INFINITY = 1e9  # a constant from here up is no quantity


@dataclass(eq=False)
class Row:
    name: str
    kind: str  # input, weight or activation
    value: Value | None  # None inside a function
    node: Node | None  # that computes it or calls its function; of a weight, the first that reads it
    dtype: str = ""
    shape: tuple[int, ...] = ()  # in the first run
    statistics: Statistics = field(default_factory=lambda: Statistics(False))
    is_fill: bool = False  # all that float16 cannot hold of it is a mask's fill value, or stands for infinity


@dataclass
class Survey:
    rows: list[Row]  # in the order of computation, each weight before its first reader
    unseen: int  # tensors that no run computed, or that are no numbers that NumPy can hold
    is_cut_short: bool  # a Loop had more iterations than were looked at

    @property
    def overflowing(self) -> list[Row]:
        """Without masks, whose fill value may as well be -65504."""
        return [row for row in self.rows if row.statistics.overflows and not row.is_fill]


def survey(
    model: Snapshot,
    samples: Sequence[Feeds],
    cancel: threading.Event | None = None,
    on_progress: Callable[[float], None] = lambda share: None,
    histograms: bool = True,
    running: OnnxRuntime | None = None,  # saves the start of another
) -> Survey:
    """`samples` are in the layout before the passes. float16 runs as float16. Raises `CannotRun`."""
    with (
        nullcontext(running) if running else OnnxRuntime(cancel) as runtime,
        _opened(model) as (program, rows),
    ):
        unrounded = _cast_to_float16(program.proto, rows)
        seen: set[str] = set()

        def take(row: Row, array: Array) -> None:
            if cancel and cancel.is_set():
                raise CannotRun("the run was cancelled")
            if array.dtype.kind in "OSUc":
                return
            if row.name not in seen:
                seen.add(row.name)
                row.dtype, row.shape = type_name(dtype_of(array)), array.shape
                row.statistics.is_float, row.statistics.has_histograms = "float" in row.dtype, histograms
            row.statistics.add(array)

        computed = {name for name, row in rows.items() if row.kind != "weight"}
        once_a_run = {n for n in computed if (node := rows[n].node) is None or node.scope.owner is None}
        taken = itertools.count(1)
        stages = DeepStages(runtime, program, computed | unrounded.keys())
        for name, array in stages.tensors([transposed(feeds, program.io) for feeds in samples]):
            if name in computed:
                take(rows[name], array)
            for row in unrounded.get(name, ()) if array.dtype.kind in "fiu" else ():
                row.statistics.add_unrounded(array)
            if name in once_a_run:
                on_progress(min(1, next(taken) / (len(once_a_run) * len(samples))))
        for row in rows.values():
            if row.name not in seen and (stored := _stored(model, row.value)) is not None:
                for (block,) in stored.blocks():
                    take(row, block)
                row.shape = stored.shape
    found = [row for row in rows.values() if row.name in seen]
    _mark_fills(found, model)
    return Survey(found, len(rows) - len(found), stages.is_cut_short)


def elements_of(
    model: Snapshot, name: str, feeds: Feeds, cancel: threading.Event | None = None
) -> Array | None:
    """The tensor of the row with this name, in one run; in a Loop, that of the first iteration."""
    with OnnxRuntime(cancel) as runtime, _opened(model) as (program, rows):
        stored = _stored(model, rows[name].value)
        if stored is not None and name not in feeds:
            return stored.numpy()
        for _, array in DeepStages(runtime, program, {name}).tensors([transposed(feeds, program.io)]):
            return array
    return None


@contextmanager
def _opened(model: Snapshot) -> Iterator[tuple[Program, dict[str, Row]]]:
    """The model with its functions inlined, and an empty row for each tensor."""
    names: dict[Value, str] = {}
    with on_disk("the model", model, names) as program:
        if program.proto.functions:
            program = replace(program, proto=inliner.inline_local_functions(program.proto))
        yield truly_float16(program), _rows(model, names, _inside_calls(program.proto, set(names.values())))


def _rows(model: Snapshot, names: dict[Value, str], inner: dict[str, list[str]]) -> dict[str, Row]:
    rows = {names[v]: Row(names[v], "input", v, None) for v in model.inputs if not model.graph.has_default(v)}

    def add_weights(values: list[Value], reader: Node | None) -> None:
        for value in values:
            if value in names and _stored(model, value) is not None:
                rows.setdefault(names[value], Row(names[value], "weight", value, reader))

    for node in model.sorted_nodes():
        add_weights(present(model.nodes[node]), node)
        for value in node.outputs:
            if value in names and not value.const:
                rows |= {name: Row(name, "activation", None, node) for name in inner.get(names[value], ())}
                rows[names[value]] = Row(names[value], "activation", value, node)
    add_weights(list(names), None)
    return rows


def _stored(model: Snapshot, value: Value | None) -> Tensor | None:
    stored = value and model.graph.stored(value)
    return stored if isinstance(stored, Tensor) else None


def _inside_calls(inlined: onnx.ModelProto, known: set[str]) -> dict[str, list[str]]:
    """The tensors that inlining brought in, each under the result of the call that it leads to."""
    inner: dict[str, list[str]] = {}
    waiting: list[str] = []
    for node in inlined.graph.node:
        waiting += (name for each in nodes_in([node]) for name in each.output if name and name not in known)
        if waiting and (result := next((name for name in node.output if name in known), None)):
            inner[result], waiting = waiting, []
    return inner


def _cast_to_float16(model: onnx.ModelProto, rows: dict[str, Row]) -> dict[str, list[Row]]:
    """The rows that a Cast to float16 gives, by its operand, which tells how large they should have been."""
    found: dict[str, list[Row]] = {}
    for node in nodes_in(model.graph.node):
        is_narrowing = any(each.name == "to" and each.i == TensorProto.FLOAT16 for each in node.attribute)
        if node.op_type == "Cast" and is_narrowing and node.output[0] in rows:
            found.setdefault(node.input[0], []).append(rows[node.output[0]])
    return found


def _mark_fills(rows: list[Row], model: Snapshot) -> None:
    """A fill starts as a constant or an input, and stays about the same number as it is handed on."""
    fills: set[Value | None] = set()
    for row in rows:
        each = row.statistics
        if not each.overflows:
            if each.min == -LARGEST:  # the fill of a float16 model, which any negative score pushes over
                fills.add(row.value)
            continue
        is_extreme = each.least_beyond >= _AS_INFINITY
        # Scores that are added to a fill move it a little, and two masks that are added double it.
        is_one_number = each.peak <= each.least_beyond * (4 if is_extreme else 1.01)
        operands = set(model.nodes[row.node]) if row.kind == "activation" and row.node else set()
        if row.value and row.node and row.node.bodies:
            operands = {value for body in row.node.bodies for value in model.outputs(body)}
        is_handed_on = not operands.isdisjoint(fills) or (row.value is None and bool(fills))
        is_source = row.kind != "activation" or (row.node is not None and row.node.op == "ConstantOfShape")
        is_signed_so = not each.has_positive_beyond or each.least_beyond >= _AS_INFINITY**3
        row.is_fill = is_one_number and is_signed_so and (is_source or is_handed_on)
        if row.is_fill:
            fills.add(row.value)
