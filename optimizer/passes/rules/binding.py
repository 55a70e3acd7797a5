"""Binds the nodes, values and attributes of a pattern to those of the model."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from optimizer.builders.opsets import translate
from optimizer.errors import Refusal
from optimizer.ir.calls import (
    CONSTANT_ATTRIBUTES,
    Call,
    constant_tensor,
    identity,
    same_data,
    shown,
)
from optimizer.ir.dims import format_shape
from optimizer.ir.graph import Graph, Node, Value
from optimizer.ir.tensor import Tensor
from optimizer.ir.traits import COMMUTATIVE, ELEMENTWISE, UNARY
from optimizer.ir.types import ALL_FLOATS, type_spelling
from optimizer.passes.rules.pattern import Pattern, PatternNode, Ref

_MOST_REORDERED = 5  # operands; more are matched in the order written


@dataclass
class Match:
    """What a condition sees: `match["x"]` is the value named x, `match.attrs["axis"]` is @axis."""

    placed: dict[PatternNode, Node] = field(default_factory=dict)
    values: dict[str, Value] = field(default_factory=dict)
    attrs: dict[str, Any] = field(default_factory=dict)
    flaw: str = ""  # the first difference from the pattern; with one, this is a near miss
    distance: int = 0  # how much differs in all

    def __getitem__(self, name: str) -> Value:
        return self.values[name]

    @property
    def nodes(self) -> list[Node]:
        return sorted(self.placed.values(), key=lambda node: (node.position, node.id))

    def copy(self) -> Match:
        return Match(dict(self.placed), dict(self.values), dict(self.attrs), self.flaw, self.distance)

    def differs(self, how: str, distance: int = 1) -> None:
        self.flaw = self.flaw or how
        self.distance += distance


def place(match: Match, pattern: Pattern, wanted: PatternNode, node: Node, graph: Graph) -> Iterator[Match]:
    """Each way in which `node` extends the match as `wanted`: one for each order of its operands."""
    if node.op != wanted.op or node in match.placed.values():
        return
    match = match.copy()
    if match.placed and node.scope is not next(iter(match.placed.values())).scope:
        match.differs(f"{node.label} is outside the body that holds the rest of the match")
    match.placed[wanted] = node
    for name, value in itertools.zip_longest(wanted.outputs, node.outputs):
        if name and (value is None or not value.name or match.values.setdefault(name, value) is not value):
            return
    if node.op == "Split" and len(node.outputs) != len(wanted.outputs):
        return
    call = _in_opset_of(pattern, node, graph, match)
    _bind_attributes(match, wanted, call, node)
    if len(call.inputs) != len(wanted.inputs):
        match.differs(f"{node.label} has {len(call.inputs)} inputs, and the rule {len(wanted.inputs)}")
    for operands in _orders(call):
        extended = match.copy()
        pairs = zip(wanted.inputs, operands, strict=False)
        if all(_bind_input(extended, pattern, name, value, node) for name, value in pairs):
            yield extended


def _in_opset_of(pattern: Pattern, node: Node, graph: Graph, match: Match) -> Call:
    call = Call.of(node, graph.opset)
    theirs, ours = graph.opsets.get(node.domain), pattern.opsets[node.domain]
    if node.is_standard:
        try:
            return translate(call, ours)
        except Refusal as refusal:
            match.differs(refusal.reason)
    elif theirs != ours:
        match.differs(f"the model has version {theirs} of {node.domain}, and the rule {ours}")
    return call


def _orders(call: Call) -> Iterator[Sequence[Value | None]]:
    if call.op in COMMUTATIVE and len(call.inputs) <= _MOST_REORDERED:
        yield from dict.fromkeys(itertools.permutations(call.inputs))
    else:
        yield call.inputs


def _bind_attributes(match: Match, wanted: PatternNode, call: Call, node: Node) -> None:
    for name in {**wanted.attrs, **call.attrs}:
        data = wanted.attrs.get(name)
        if isinstance(data, Ref):
            data = match.attrs.setdefault(data.name, call.attr(name))
        if not call.agrees(name, data):
            needed = call.default(name) if data is None else data
            match.differs(f"{node.label} has {name} = {shown(call.attr(name))}, not {shown(needed)}")


def _bind_input(match: Match, pattern: Pattern, name: str, value: Value | None, node: Node) -> bool:
    if not name or value is None:
        if name or value:
            match.differs(f"{node.label} has other optional inputs than the rule")
        return True
    if name in pattern.constants:
        _bind_constant(match, pattern.constants[name], value, node)
        match.values.setdefault(name, value)
        return True
    first = match.values.setdefault(name, value)
    if name in pattern.producers:
        return first is value
    if first is not value and identity(first) != identity(value):
        match.differs(f"{name} would have to be both {first.name} and {value.name}")
    return True


def _bind_constant(match: Match, wanted: PatternNode, value: Value, node: Node) -> None:
    if (found := value.const) is None:
        match.differs(f"{node.label} reads {value.name}, which is no constant", 2)
        return
    ((name, data),) = wanted.attrs.items()
    if not isinstance(data, Ref):
        needed = constant_tensor(wanted.attrs)
        if not _has_shape(found, needed, node) or not _has_elements(found, needed):
            kind = "" if shown(found) != shown(needed) else f"{type_spelling(found.dtype)} "
            match.differs(f"{node.label} reads the constant {kind}{shown(found)}, not {shown(needed)}")
    elif (held := _as_attribute(found, name)) is None:
        match.differs(f"{node.label} reads the constant {shown(found)}, which is no {name}")
    elif not same_data(first := match.attrs.setdefault(data.name, held), held):
        match.differs(f"@{data.name} would have to be both {shown(first)} and {shown(held)}")


def _has_shape(found: Tensor, needed: Tensor, node: Node) -> bool:
    if found.shape == needed.shape:
        return True
    # One element broadcasts alike at any rank up to that of the other operands.
    ranks = [value.rank or 0 for value in node.inputs if value and value.const is not found]
    fits = max(len(found.shape), len(needed.shape)) <= max(ranks, default=0)
    return node.op in ELEMENTWISE - UNARY and found.size == needed.size == 1 and fits


def _has_elements(found: Tensor, needed: Tensor) -> bool:
    """Equal numbers of one kind. Floats are compared as the model's type rounds them."""
    a, b = found.numpy().ravel(), needed.numpy().ravel()
    if found.dtype in ALL_FLOATS and needed.dtype in ALL_FLOATS:
        with np.errstate(over="ignore"):
            rounded = b.astype(a.dtype).astype(np.float64)
        # Rounding to zero or to infinity would change what the rule says.
        lost = ((rounded == 0) != (b == 0)) | (np.isinf(rounded) != np.isinf(b))
        return not lost.any() and np.array_equal(a.astype(np.float64), rounded, equal_nan=True)
    return (found.dtype == needed.dtype or a.dtype.kind + b.dtype.kind == "ii") and np.array_equal(a, b)


def _as_attribute(tensor: Tensor, name: str) -> Any:
    if name == "value":
        return tensor
    dtype, rank = CONSTANT_ATTRIBUTES[name]
    if len(tensor.shape) != rank or tensor.numpy().dtype != dtype:
        return None
    return tuple(tensor.numpy().tolist()) if rank else tensor.numpy().item()


def escape(match: Match, pattern: Pattern) -> str:
    """Names an intermediate value of the match that is also used outside it, or returns ""."""
    for wanted, node in match.placed.items():
        for name, value in itertools.zip_longest(wanted.outputs, node.outputs):
            if value is None or name in pattern.outputs:
                continue
            if value.is_output:
                return f"{value.name} is an output of the graph, so {node.label} has to stay"
            if len(value.uses) > pattern.use_counts[name]:
                inside = match.placed.values()
                user = next((user for user, _ in value.uses if user not in inside), None)
                if user is None:
                    return f"{value.name} is also an input of the match, so {node.label} has to stay"
                return f"{value.name} is also used by {user.label}, outside the match"
    return ""


def type_clash(match: Match, pattern: Pattern) -> str:
    """Where the values are not of the types that the pattern's signature gives. Or ""."""
    sizes: dict[str, object] = {}
    for name, declared in pattern.types.items():
        value = match[name]
        if declared.elem_type and value.dtype != declared.elem_type:
            return f"{value.name} is {type_spelling(value.dtype)}, not {type_spelling(declared.elem_type)}"
        dims = declared.shape.dim
        fits = value.rank == len(dims) and all(
            size == (sizes.setdefault(dim.dim_param, size) if dim.dim_param else dim.dim_value)
            for dim, size in zip(dims, value.shape or (), strict=True)
            if dim.WhichOneof("value")
        )
        if declared.HasField("shape") and not fits:
            needed = ", ".join(str(dim.dim_param or dim.dim_value or "?") for dim in dims)
            return f"{value.name} has the shape {format_shape(value.shape)}, not [{needed}]"
    return ""
