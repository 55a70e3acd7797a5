"""Groups of operators that a back end runs as one, as long as they keep their spelling.

A target lists these by name under `fuses`. Each errs on the side of finding too much, which costs a rewrite,
where finding too little costs the fusion.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from optimizer.ir.graph import Node, Value, present
from optimizer.ir.operands import integers
from optimizer.ir.traits import COMPUTE, PRODUCTS, REARRANGING, RESHAPING_OPS, SIZE_READERS

Finder = Callable[[Node], Sequence[Node]]  # the nodes of the form around a root, or none

_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Pow")
_ON_SCORES = ("Add", "Sub", "Mul", "Div", "Where", "Cast", "Reshape")
_ON_HEADS = (*REARRANGING, "Add", "Mul", "Div", "Cast", "Split", "Slice", "Gather", "Concat", "Expand")
_SIZED = (*RESHAPING_OPS, "Expand")  # their other inputs are sizes or axes, which may be spelled in any way
_FARTHEST = 16  # operators in a row


class FusedForm(NamedTuple):
    phrase: str
    roots: tuple[str, ...]
    find: Finder
    operator: str  # the standard operator that may take its place, if there is one


FUSED_FORMS: dict[str, FusedForm] = {}


def _form(phrase: str, *roots: str, operator: str = "") -> Callable[[Finder], Finder]:
    def enter(find: Finder) -> Finder:
        FUSED_FORMS[find.__name__] = FusedForm(phrase, roots, find, operator)
        return find

    return enter


def _is_idle(node: Node) -> bool:
    return node.op in ("Identity", "Dropout") or (
        node.op == "Cast" and node.input(0).dtype == node.output.dtype
    )


def source(value: Value) -> Value:
    """The value, seen through the operators that every back end drops first."""
    while value.producer is not None and _is_idle(value.producer):
        value = value.producer.input(0)
    return value


def _operands(node: Node) -> list[Value]:
    return [source(value) for value in present(node.inputs[: 1 if node.op in _SIZED else None])]


def _before(value: Value, *ops: str) -> Node | None:
    return source(value).made_by(*ops)


def _after(node: Node, *ops: str) -> Node | None:
    """The one operator that reads the elements of the node's output."""
    readers = [each for each in node.output.consumers if each.op not in SIZE_READERS]
    if len(readers) != 1:
        return None
    return _after(readers[0], *ops) if _is_idle(readers[0]) else readers[0] if readers[0].op in ops else None


def _run_after(node: Node, *steps: Collection[str]) -> list[Node]:
    """The operators that follow in this order, of which any may be missing."""
    found = [node]
    for ops in steps:
        found += filter(None, [_after(found[-1], *ops)])
    return found[1:]


def _is_weight(value: Value, reach: int = 6) -> bool:
    """Whether it is a constant, or will be folded into one."""
    if value.producer is None or not reach:
        return value.const is not None
    return all(_is_weight(each, reach - 1) for each in _operands(value.producer))


def _varying(node: Node) -> list[Value]:
    return [value for value in _operands(node) if not _is_weight(value)]


def _path_back(value: Value, through: Collection[str], ends: Collection[str], reach: int) -> list[Node]:
    """A row of operators from the value's producer back to the nearest of `ends`."""
    paths = [[node] for node in filter(None, [source(value).producer])]
    seen: set[Node] = set()
    for path in paths:  # grows, breadth first
        if path[-1].op in ends:
            return path
        if path[-1].op in through and len(path) < reach and path[-1] not in seen:
            seen.add(path[-1])
            paths += [[*path, each.producer] for each in _operands(path[-1]) if each.producer]
    return []


def _side_inputs(nodes: Sequence[Node]) -> list[Node]:
    """What computes the masks, scales and positions that these nodes read, back to the inputs or sizes.

    The sizes of an Expand count too: as constants, they can make onnxruntime drop it before it looks.
    """

    def makers(node: Node) -> Iterator[Node]:
        for value in map(source, present(node.inputs)) if node.op == "Expand" else _operands(node):
            # onnxruntime tells PyTorch's fused attention by the Sqrt of its scale, constant or not.
            if value.producer and (value.producer.op == "Sqrt" or not _is_weight(value)):
                yield value.producer

    found = dict.fromkeys(nodes)
    front = list(nodes)
    for _ in range(_FARTHEST):
        readers = (node for node in front if node.op not in COMPUTE and node.op not in SIZE_READERS)
        front = list(dict.fromkeys(each for node in readers for each in makers(node) if each not in found))
        found.update(dict.fromkeys(front))
    return [node for node in found if node not in nodes and node.op not in COMPUTE]


def _around_softmax(softmax: Node) -> list[Node]:
    """From the product with the values back to that of queries and keys."""
    scores = _path_back(softmax.input(0), _ON_SCORES, ["MatMul"], 8)
    if not scores or len(_varying(scores[-1])) < 2:
        return []
    # PyTorch zeroes the rows that are masked throughout: Where(IsNaN(p), 0, p).
    guards = [each for each in softmax.output.consumers if each.op == "Where"]
    weights = [softmax, *guards[:1]]
    weights += _run_after(weights[-1], ["Cast"], ["Cast"], ["Mul"], ["Reshape"], ["Reshape"], ["MatMul"])
    return [*reversed(weights), *scores] if weights[-1].op == "MatMul" else []


@_form("attention", "Softmax")
def attention(softmax: Node) -> Sequence[Node]:
    """The two products and the Softmax between them."""
    core = _around_softmax(softmax)
    return core and [core[0], softmax, core[-1]]


@_form("multi-head attention", "Softmax")
def multi_head_attention(softmax: Node) -> Sequence[Node]:
    """Attention with its projections, the split into heads, the scale and the mask."""
    if not (core := _around_softmax(softmax)):
        return []
    biases = (value for node in core if node.op == "Add" for value in _operands(node) if _is_weight(value))
    if any((bias.shape or ())[-3:-2] not in ((), (1,)) for bias in biases):
        return []  # a stored bias for each head, as in Swin, is no mask
    operands = (*core[-1].inputs, core[0].input(1))
    heads = [_path_back(value, _ON_HEADS, PRODUCTS, _FARTHEST) for value in present(operands)]
    if not all(heads):
        return []
    reshape = ["Reshape"]
    joined = _run_after(
        core[0], reshape, ["Transpose"], reshape, reshape, PRODUCTS, reshape, ["Add"], ["Add"]
    )
    inner = [*core, *(node for path in heads for node in path)]
    return [*inner, *_side_inputs(inner), *joined]


@_form("rotary embedding", "Neg")
def rotary_embedding(negation: Node) -> Sequence[Node]:
    """x · cos + concat(-x₂, x₁) · sin"""
    rest = _run_after(negation, ["Concat"], ["Mul"], ["Add"])
    if len(rest) < 3:
        return []
    halves = [_before(value, "Slice", "Split") for value in (negation.input(0), *_operands(rest[0])[1:])]
    products = [_before(value, "Mul") for value in _operands(rest[-1])]
    if not all(halves) or not all(products):
        return []
    heads = [_before(half.input(0), "Transpose") for half in halves if half]  # which fixes the layout
    return [*filter(None, [*heads, *halves, *products]), negation, *rest]


@_form("embedding", "Gather")
def embedding(lookup: Node) -> Sequence[Node]:
    """The sum of the rows that tokens, positions and segments pick from their tables."""

    def is_lookup(node: Node | None) -> bool:
        return node is not None and node.input(0).rank == 2 and _varying(node) == _operands(node)[1:]

    sums = _run_after(lookup, ["Add"], ["Add"]) if is_lookup(lookup) else []
    makers = (_before(value, "Gather") for node in sums for value in _operands(node))
    lookups = [node for node in makers if node and is_lookup(node)]
    return [*sums, *lookups, *_side_inputs(lookups)] if len(lookups) > 1 else []


@_form("dense layer", "MatMul", operator="Gemm")
def dense(product: Node) -> Sequence[Node]:
    """A product with the weight on the right, which a back end packs beforehand."""
    return [product] if _varying(product) == _operands(product)[:1] else []


@_form("dense layer", "Gemm")
def flattened_gemm(gemm: Node) -> Sequence[Node]:
    """A Gemm on the rows of a sequence, between two Reshapes, as GPT-2 has it."""
    first, last = _before(gemm.input(0), "Reshape"), _after(gemm, "Reshape")
    if first is None or last is None or len(last.inputs) < 2 or last.output.rank not in (3, None):
        return []
    sizes = [node for each in (first, last) if (node := _before(each.input(1), "Concat"))]
    return [first, gemm, last, *sizes, *_side_inputs(sizes)]


def _normalization(root: Node) -> list[Node]:
    """From the square to the gain, where `root` takes the root of a mean over the last axis."""
    variance = _path_back(root.input(0), ["Add"], ["ReduceMean"], 2)
    square = _before(variance[-1].input(0), "Pow", "Mul") if variance else None
    if square is None or _is_weight(square.output):
        return []
    mean, rank = variance[-1], square.output.rank or 0
    if (axes := integers(mean, "axes", 1)) and axes[-1] not in (-1, rank - 1):
        return []
    scaled = _run_after(root, ["Reciprocal", "Div"])
    if scaled and len(_varying(scaled[0])) == 1:
        scaled += _run_after(scaled[0], ["Mul"])
    return [square, *variance, root, *scaled, *_run_after(scaled[-1], ["Cast"], ["Mul"])] if scaled else []


def _centring(square: Node) -> list[Node]:
    path = _path_back(square.input(0), ["Cast", "Sub"], ["ReduceMean"], 3)
    return path if any(node.op == "Sub" for node in path) else []


@_form("layer normalization", "Sqrt", "LayerNormalization", operator="LayerNormalization")
def layer_norm(root: Node) -> Sequence[Node]:
    """(x - mean) / √(variance + ε), with its gain and bias."""
    if root.op == "LayerNormalization":
        return [root]
    nodes = _normalization(root)
    centring = _centring(nodes[0]) if nodes else []
    return centring and [*centring, *nodes, *_with_weight(_run_after(nodes[-1], ["Add"]))]


@_form("RMS normalization", "Sqrt", operator="RMSNormalization")
def rms_norm(root: Node) -> Sequence[Node]:
    """x / √(mean(x²) + ε), with its gain."""
    nodes = _normalization(root)
    if not nodes or _centring(nodes[0]):
        return []
    # The division is free to change: back ends that know a product with the reciprocal know a Div too.
    return [*nodes[: nodes.index(root) + 1], *_with_weight([node for node in nodes[-1:] if node.op == "Mul"])]


def _with_weight(nodes: Sequence[Node]) -> list[Node]:
    return [node for node in nodes if len(_varying(node)) == 1]


def _between(x: Value, value: Value, reach: int = 6) -> Iterator[Node | None]:
    """The arithmetic that makes `value` of x and constants. None stands for anything else."""
    if value is not x:
        node = value.made_by(*_ARITHMETIC) if reach else None
        yield node
        for operand in _varying(node) if node else ():
            yield from _between(x, operand, reach - 1)


def _gated(gate: Node) -> list[Node]:
    """x · f(x), where f is `gate` with arithmetic before and after it, and one factor scales the whole."""
    tail = [gate]
    while len(_varying(tail[-1])) == 1:
        if len(tail) > 3 or not (node := _after(tail[-1], "Add", "Mul", "Div")):
            return []
        tail.append(node)
    other = next((value for value in _varying(tail[-1]) if value.producer not in tail), None)
    if other is None or tail[-1].op != "Mul":
        return []
    half = other.made_by("Mul", "Div")
    for x in (other, *(_varying(half) if half else ())):
        if all(head := [*_between(x, source(gate.input(0))), *_between(x, other)]):
            is_scaled = (
                x is not other or gate.op == "HardSigmoid" or {"Mul", "Div"} & {n.op for n in tail[:-1]}
            )
            factor = [] if is_scaled else _with_weight(_run_after(tail[-1], ["Mul", "Div"]))
            return [*filter(None, head), *tail, *factor]
    return []


@_form("Gelu", "Erf", "Tanh", operator="Gelu")
def gelu(gate: Node) -> Sequence[Node]:
    """x · (1 + erf(x / √2)) / 2, or its approximation with tanh."""
    return _gated(gate)


@_form("hard swish", "Clip", "HardSigmoid", operator="HardSwish")
def hard_swish(gate: Node) -> Sequence[Node]:
    """x · clip(x + 3, 0, 6) / 6"""
    return _gated(gate)
