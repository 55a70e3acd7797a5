"""The model as the passes see it. Read it freely; change it only through the rewriter."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import lru_cache
from itertools import chain, count, groupby
from operator import attrgetter
from pathlib import Path
from sys import intern
from typing import TYPE_CHECKING, Any, TypeVar

import onnx

from optimizer.errors import InputError
from optimizer.ir.schemas import attribute_defaults, schema_of
from optimizer.ir.tensor import Array, Tensor

if TYPE_CHECKING:
    from optimizer.ir.dims import Shape

_Operand = TypeVar("_Operand")  # a value or its name


class Role(Enum):
    """The purpose of a pass, which is all that other passes know of it."""

    USER_RULES = auto()
    SIZES = auto()  # writes the arithmetic on sizes
    PLACEMENT = auto()  # cancels and places Transposes
    LEGALIZATION = auto()  # works only on request, and for other runtimes than onnxruntime
    WRAPPING = auto()  # of a Transpose: it cancels one that the target's compiler adds, so it must stay


class Value:
    """A tensor on an edge. Its producer never changes, and what is known of it only grows."""

    __slots__ = ("const", "content", "dtype", "exits", "id", "name", "producer", "shape", "type", "uses")

    def __init__(self, id: int, name: str, producer: Node | None = None, const: Tensor | None = None) -> None:
        self.id = id
        self.name = name  # preferred; the export makes names unique, and restores those of outputs
        self.producer = producer  # None for inputs and initializers
        self.const = const  # None for an initializer that the caller can override
        self.dtype = const.dtype if const else 0  # a TensorProto.DataType; 0 is unknown
        self.shape: Shape | None = const.shape if const else None  # None is an unknown rank
        self.content: Any = None  # the elements as expressions, where they follow from sizes
        self.type: onnx.TypeProto | None = None  # only for sequences, maps and optionals
        self.uses: dict[tuple[Node, int], None] = {}  # (node, input slot), bodies included
        self.exits: list[tuple[Scope, int]] = []  # (graph or body, output slot)

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        """The shape, if every size in it is a number."""
        for dim in self.shape or ():
            if not isinstance(dim, int) or dim < 0:
                return None
        return self.shape  # type: ignore[return-value]

    @property
    def is_output(self) -> bool:
        return bool(self.exits)

    @property
    def is_used(self) -> bool:
        return bool(self.uses or self.exits)

    @property
    def consumers(self) -> list[Node]:
        return list({node: None for node, _ in self.uses})

    @property
    def only_consumer(self) -> Node | None:
        """The one node that reads this value, if nothing else does and it is no output."""
        if self.exits or not self.uses:
            return None
        first = next(iter(self.uses))[0]
        return first if len(self.uses) == 1 or all(node is first for node, _ in self.uses) else None

    def made_by(self, *ops: str) -> Node | None:
        return self.producer if self.producer is not None and self.producer.op in ops else None

    def numpy(self) -> Array | None:
        return self.const.numpy() if self.const else None

    def ints(self) -> list[int] | None:
        """The elements of a constant such as `axes` or `pads`, flattened."""
        return list(map(int, self.const.numpy().ravel().tolist())) if self.const else None

    def __repr__(self) -> str:
        return f"<Value {self.name}>"


class Node:
    """One operator. Only its inputs change; any other edit makes a successor with the same `key`."""

    __slots__ = (
        "alive", "attrs", "bodies", "defaults", "domain", "function", "id", "inputs", "key", "label", "name",
        "op", "op_type", "outputs", "pass_name", "position", "proto", "role", "scope",
    )  # fmt: skip

    def __init__(
        self,
        graph: Graph,
        scope: Scope,
        op_type: str,
        domain: str,
        attrs: dict[str, Any],
        function: onnx.FunctionProto | None = None,
    ) -> None:
        self.id = self.key = self.position = graph.next_id()
        self.scope = scope
        self.op_type = op_type
        self.domain = domain
        self.function = function  # the model-local function that defines it, if any
        self.op, self.defaults = _operator(
            op_type, domain, function is not None, scope.is_sealed, graph.opset
        )
        # int, float, str, tuples of those, Tensor, Scope; anything else stays an AttributeProto.
        self.attrs = attrs
        self.bodies: list[Scope] = _bodies_in(attrs) if attrs else []
        self.inputs: list[Value | None] = []  # None is an omitted optional input
        self.outputs: list[Value] = []  # an omitted optional output has the name ""
        self.name = ""  # as exported; may be empty
        self.label = ""  # as shown to people; unique and never empty
        self.proto: onnx.NodeProto | None = None  # where doc string and metadata come from
        self.pass_name = ""  # the pass that made it; empty for the file's own nodes
        self.role: Role | None = None  # of that pass
        self.alive = False

    @property
    def is_standard(self) -> bool:
        return self.op == self.op_type

    @property
    def output(self) -> Value:
        return self.outputs[0]

    def input(self, slot: int) -> Value:
        """A required input."""
        value = self.inputs[slot]
        assert value is not None, f"{self.label} lacks input {slot}"
        return value

    def optional(self, slot: int) -> Value | None:
        return self.inputs[slot] if slot < len(self.inputs) else None

    def attr(self, name: str, fallback: Any = None) -> Any:
        """The attribute, else its default in the model's opset, else `fallback`."""
        return self.attrs[name] if name in self.attrs else self.defaults.get(name, fallback)

    def add_body(self, name: str, proto: onnx.GraphProto) -> Scope:
        """An empty body as this attribute, for those who build the node."""
        self.attrs[name] = body = Scope(proto, self)
        self.bodies = _bodies_in(self.attrs)
        return body

    def __repr__(self) -> str:
        return f"<{self.op} {self.label}>"


@lru_cache(maxsize=4096)
def _operator(
    op: str, domain: str, is_call: bool, is_sealed: bool, opset: int
) -> tuple[str, Mapping[str, Any]]:
    """The `op` and `defaults` of a node. Rules compare `op`, so foreign operators get a prefix."""
    # Vendors also put operators of their own into the standard domain.
    if domain or is_call or schema_of(op, opset) is None:
        op = f"{domain}::{op}"
    op = intern(f"sealed::{op}" if is_sealed else op)
    return op, attribute_defaults(op, opset)


def _bodies_in(attrs: Mapping[str, Any]) -> list[Scope]:
    return [value for value in attrs.values() if type(value) is Scope]


class Scope:
    """The main graph, or the body of a node. Constants belong to no scope."""

    __slots__ = ("inputs", "is_sealed", "nodes", "outputs", "owner", "proto")

    def __init__(self, proto: onnx.GraphProto, owner: Node | None) -> None:
        self.proto = proto  # as loaded: the source of names, declared types and metadata
        self.owner = owner
        # An operator that we do not know may rely on anything in its body, so that stays as it is.
        self.is_sealed: bool = owner is not None and not owner.is_standard
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []
        self.nodes: dict[Node, None] = {}  # live nodes, in no useful order

    def encloses(self, other: Scope) -> bool:
        """Whether values of this scope can be read in `other`."""
        while other is not self and other.owner is not None:
            other = other.owner.scope
        return other is self


class Graph:
    """A whole model."""

    def __init__(self, proto: onnx.ModelProto) -> None:
        self.proto = proto  # as loaded; never changed
        self.opsets = {"" if o.domain == "ai.onnx" else o.domain: o.version for o in proto.opset_import}
        self.opset = self.opsets.get("", 0)
        self.main = Scope(proto.graph, None)
        self.overridable: dict[Value, Tensor] = {}  # inputs with an initializer as their default
        # Initializers that are sparse, trained or read in a sealed body. No pass may take them for constants.
        self.held: dict[Value, Tensor | onnx.SparseTensorProto] = {}
        self.held_in: dict[Value, onnx.GraphProto] = {}  # the sealed body that holds one, if any
        self.folder: Path | None = None  # what the names of external data are relative to
        self.data_files: list[Path] = []  # the external data that it was read with
        self.aside: dict[bytes, memoryview] = {}  # the weights for which `proto` holds tickets; see `wire`
        self.declared: dict[Value, onnx.ValueInfoProto] = {}  # as the file states them, perhaps wrongly
        self.unstated: set[Value] = set()  # exported without shape, or ONNX would infer a wrong size
        self.cut_inputs: frozenset[str] = frozenset()  # inputs and dimensions that a cut may have removed
        self.uncut_inputs: list[dict[str, Any]] = []  # before a cut, as `describe_inputs` has them
        self.pinned: dict[str, tuple[int, ...]] = {}  # input sizes that the user fixed
        self.trusts_names = False  # input sizes of one name are taken as equal, without proof
        self.next_id: Callable[[], int] = count(1).__next__
        self.order: list[Node] | None = None  # of `sorted_nodes`, until the graph changes
        self.refined: list[Value] = []  # a log of the values of which inference has learnt more
        self._labels: set[str] = set()

    def unique_label(self, wish: str) -> str:
        label = wish
        while label in self._labels:
            label = f"{wish}_{self.next_id()}"
        self._labels.add(label)
        return label

    def fed_inputs(self) -> list[Value]:
        """The inputs without an initializer, which every caller must feed."""
        return [value for value in self.main.inputs if not self.has_default(value)]

    def has_default(self, value: Value) -> bool:
        return value in self.overridable or value in self.held

    def stored(self, value: Value) -> Tensor | onnx.SparseTensorProto | None:
        """What the file holds for a value, also where the passes may not take it for a constant."""
        return value.const or self.overridable.get(value) or self.held.get(value)

    def nodes(self) -> Iterator[Node]:
        """All live nodes, bodies included, in no useful order."""
        return chain.from_iterable(scope.nodes for scope in self._scopes())

    def _scopes(self) -> Iterator[Scope]:
        scopes = [self.main]
        while scopes:
            yield (scope := scopes.pop())
            scopes += chain.from_iterable(filter(None, map(attrgetter("bodies"), scope.nodes)))

    def sorted_nodes(self) -> list[Node]:
        """All live nodes, producers first. The nodes of a body come just before its owner."""
        if self.order is None:
            self.order = sort_nodes({node: node.inputs for node in self.nodes()})
        return list(self.order)


def sort_subset(nodes: Iterable[Node], owner: Node | None = None) -> list[Node]:
    """As `sort_nodes`, by the edges among these nodes alone. The owners of their bodies are among them."""
    among = dict.fromkeys(nodes)
    return sort_nodes({node: [v for v in node.inputs if v and v.producer in among] for node in among}, owner)


def sort_nodes(inputs: Mapping[Node, Sequence[Value | None]], owner: Node | None = None) -> list[Node]:
    """Producers first, and otherwise as near to the file's order as can be. All lie within `owner`."""
    by_position = sorted(sorted(inputs, key=attrgetter("id")), key=attrgetter("position"))
    members: dict[Node | None, list[Node]] = {}
    for scope, nodes in groupby(by_position, attrgetter("scope")):
        members.setdefault(scope.owner, []).extend(nodes)

    def needs(node: Node) -> Iterator[Node]:
        found = [v.producer for v in inputs[node] if v is not None and v.producer is not None]
        return iter(found + members[node] if node in members else found)

    done: dict[Node, None] = {}
    for start in members.get(owner, ()):
        if start in done:
            continue
        if start not in members:
            # Most files are sorted already, and need no search.
            for value in inputs[start]:
                if value is not None and value.producer is not None and value.producer not in done:
                    break
            else:
                done[start] = None
                continue
        path = {start}
        stack = [(start, needs(start))]
        while stack:
            for other in stack[-1][1]:
                if other not in done:
                    if other in path:
                        raise InputError(
                            f"the graph has a cycle through '{other.label}'; export the model again"
                        )
                    path.add(other)
                    stack.append((other, needs(other)))
                    break
            else:
                node = stack.pop()[0]
                path.remove(node)
                done[node] = None
    return list(done)


def within(node: Node) -> Iterator[Node]:
    """A node and all those in its bodies."""
    yield node
    for body in node.bodies:
        for inner in body.nodes:
            yield from within(inner)


def present(values: Iterable[Value | None]) -> list[Value]:
    """Without the omitted optional inputs."""
    return list(filter(None, values))


def trimmed(operands: Iterable[_Operand]) -> list[_Operand]:
    """Without the omitted ones at the end, which may as well be left unwritten."""
    kept = list(operands)
    while kept and not kept[-1]:
        kept.pop()
    return kept


def link(node: Node) -> None:
    """Enter a node in its scope and in the use lists of its inputs."""
    node.alive = True
    node.scope.nodes[node] = None
    for slot, value in enumerate(node.inputs):
        if value is not None:
            value.uses[node, slot] = None


def defined_by(node: Node) -> Iterator[Value]:
    """Its outputs, and the inputs of its bodies."""
    yield from node.outputs
    for body in node.bodies:
        yield from body.inputs
