"""The conditions on which a target takes one operator."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from optimizer.ir.graph import Node, Value, present
from optimizer.ir.schemas import schema_of
from optimizer.ir.types import type_name
from optimizer.ir.view import GraphView
from optimizer.targets import keys
from optimizer.targets.keys import key
from optimizer.targets.registry import CONDITIONS, PATTERNS

_MOST_VALUES = 64  # of an operand that `only` and `never` look at


@dataclass(frozen=True)
class Conditions:
    """One `[ops.Name]` table. Attributes, inputs and outputs go by their names in the schema."""

    min_rank: int = key(0, keys.whole(0))  # of the first input
    max_rank: int | None = key(None, keys.whole(0))  # of every input and output
    types: frozenset[int] | None = key(None, keys.types)  # of the data; in place of the target's own
    output_types: frozenset[int] | None = key(None, keys.types)
    constant: tuple[str, ...] = key((), keys.names, adds=True)
    absent: tuple[str, ...] = key((), keys.names, adds=True)  # attributes, inputs or outputs
    only: Mapping[str, tuple[Any, ...]] = key({}, keys.values_by_name, adds=True)  # for each element
    never: Mapping[str, tuple[Any, ...]] = key({}, keys.values_by_name, adds=True)
    unless: tuple[str, ...] = key((), keys.some_of("condition", CONDITIONS), adds=True)
    fails_if: tuple[str, ...] = key((), keys.some_of("condition", CONDITIONS), adds=True)  # the whole build
    only_in: tuple[str, ...] = key((), keys.some_of("pattern", PATTERNS))
    always_in: tuple[str, ...] = key((), keys.some_of("pattern", PATTERNS))  # there only `unless` counts

    def objections(
        self, node: Node, view: GraphView, max_rank: int | None, types: frozenset[int] | None
    ) -> Iterator[str]:
        """Given the limits that the target sets for all of its operators."""
        yield from filter(None, (CONDITIONS[name](node, view) for name in (*self.fails_if, *self.unless)))
        if any(PATTERNS[name](node, view) for name in self.always_in):
            return
        if self.only_in and not any(PATTERNS[name](node, view) for name in self.only_in):
            patterns = " or ".join(str(PATTERNS[name].__doc__) for name in self.only_in)
            yield f"{node.op_type} is taken only inside {patterns}"
        yield from self._of_tensors(node, view, max_rank, types if self.types is None else self.types)
        yield from self._of_operands(node, view)

    def failure(self, node: Node, view: GraphView) -> str | None:
        return next(filter(None, (CONDITIONS[name](node, view) for name in self.fails_if)), None)

    def _of_tensors(
        self, node: Node, view: GraphView, max_rank: int | None, types: frozenset[int] | None
    ) -> Iterator[str]:
        op, rank = node.op_type, highest_rank(node, view)
        limit = min((each for each in (max_rank, self.max_rank) if each is not None), default=rank)
        if rank > limit:
            yield f"it has rank {rank}, and {op} is taken up to rank {limit}"
        data = view.input(node, 1 if node.op == "Where" else 0)
        if data is not None and data.rank is not None and data.rank < self.min_rank:
            yield f"it has rank {data.rank}, and {op} is taken from rank {self.min_rank} up"
        if data is not None and data.dtype and types is not None and data.dtype not in types:
            yield f"{op} is not taken for {type_name(data.dtype)}"
        made = node.output.dtype if node.outputs else 0
        if made and self.output_types is not None and made not in self.output_types:
            yield f"{op} is not taken where it makes {type_name(made)}"

    def _of_operands(self, node: Node, view: GraphView) -> Iterator[str]:
        for name in self.absent:
            if name in node.attrs or _tensor(node, name, view):
                yield f"it has `{name}`, and {node.op_type} is taken only without"
        for name in dict.fromkeys((*self.constant, *self.only, *self.never)):
            value = _tensor(node, name, view)
            if value is not None and not view.is_constant(value):
                if name in self.constant or name in self.only:
                    yield f"its `{name}` is not constant"
            elif name in self.only or name in self.never:
                for each in _elements(node.attr(name, ()) if value is None else value):
                    is_listed = name not in self.only or _is_among(each, self.only[name])
                    if not is_listed or _is_among(each, self.never.get(name, ())):
                        yield f"{node.op_type} is not taken with `{name}` = {_shown(each)}"
                        break


def highest_rank(node: Node, view: GraphView) -> int:
    return max((value.rank or 0 for value in (*present(view.inputs(node)), *node.outputs)), default=0)


@lru_cache(maxsize=4096)
def _slots(op: str, opset: int) -> Mapping[str, tuple[bool, int]]:
    """(is an input, place) by name."""
    schema = schema_of(op, opset)
    sides = ((False, schema.outputs), (True, schema.inputs)) if schema else ()
    return {each.name: (side, slot) for side, formals in sides for slot, each in enumerate(formals)}


def _tensor(node: Node, name: str, view: GraphView) -> Value | None:
    if (place := _slots(node.op, view.opset).get(name)) is None:
        return None
    is_input, slot = place
    if is_input:
        return view.input(node, slot)
    return node.outputs[slot] if slot < len(node.outputs) and node.outputs[slot].name else None


def _elements(operand: Any) -> list[Any]:
    if not isinstance(operand, Value):
        return list(operand) if isinstance(operand, tuple) else [operand]
    array = operand.content if operand.const is None else operand.numpy()
    return [] if array is None else list(dict.fromkeys(array.ravel().tolist()))[:_MOST_VALUES]


def _is_among(value: Any, listed: tuple[Any, ...]) -> bool:
    """A file has 0.1, where the model has the nearest float32."""
    near = (each for each in listed if isinstance(value, float) and isinstance(each, float))
    return value in listed or any(math.isclose(value, each, rel_tol=1e-6) for each in near)


def _shown(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)[:40]
