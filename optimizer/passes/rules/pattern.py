"""The two sides of a text rule, as small graphs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import onnx

from optimizer.phrases import listed


@dataclass(frozen=True)
class Ref:
    """`@name`: bound by the match, and reused after that."""

    name: str


@dataclass(frozen=True, eq=False)
class PatternNode:
    op_type: str
    domain: str
    inputs: tuple[str, ...]  # "" is an omitted optional input
    outputs: tuple[str, ...]
    attrs: Mapping[str, Any]  # as `Node.attrs`, or a `Ref`
    line: int

    @cached_property
    def op(self) -> str:
        return f"{self.domain}::{self.op_type}" if self.domain else self.op_type


@dataclass(frozen=True, eq=False)
class Pattern:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: tuple[PatternNode, ...]  # producers first, without the constants
    constants: Mapping[str, PatternNode]
    opsets: Mapping[str, int]
    types: Mapping[str, onnx.TypeProto.Tensor] = field(default_factory=dict)  # where the signature has one

    @cached_property
    def producers(self) -> dict[str, PatternNode]:
        return {name: node for node in self.nodes for name in node.outputs if name}

    @cached_property
    def use_counts(self) -> Counter[str]:
        return Counter(name for node in self.nodes for name in node.inputs if name)

    @cached_property
    def cones(self) -> dict[PatternNode, list[PatternNode]]:
        """For each sink, which no other node reads: itself and all that it depends on, consumers first."""
        sinks = [node for node in self.nodes if not any(self.use_counts[name] for name in node.outputs)]
        return {sink: [sink, *self.ancestors(sink.inputs)] for sink in sinks}

    @cached_property
    def sources(self) -> list[set[str]]:
        """For each output, the inputs that it depends on."""
        return [
            {output, *(name for node in self.ancestors([output]) for name in node.inputs)} & set(self.inputs)
            for output in self.outputs
        ]

    def ancestors(self, names: Iterable[str]) -> list[PatternNode]:
        """The nodes that these values depend on, consumers first."""
        wanted = set(names) - {""}
        found = []
        for node in reversed(self.nodes):
            if not wanted.isdisjoint(node.outputs):
                found.append(node)
                wanted.update(name for name in node.inputs if name)
        return found

    def __str__(self) -> str:
        counts = Counter(node.op_type for node in self.nodes)
        return listed([op if count == 1 else f"{count} × {op}" for op, count in counts.items()])


@dataclass(frozen=True, eq=False)
class Definition:
    """A rule as written: "this subgraph becomes that one". Inputs and outputs pair up by position."""

    name: str
    description: str
    match: Pattern
    replacement: Pattern
    file: str
    line: int
    text: str
