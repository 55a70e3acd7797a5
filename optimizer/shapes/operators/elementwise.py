"""Operators that keep, broadcast, reduce or contract the axes of their operands."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import zip_longest

from optimizer.ir.dims import Dim
from optimizer.ir.einsum import terms_of
from optimizer.ir.graph import Node
from optimizer.ir.schemas import DEQUANTIZE, QUANTIZE
from optimizer.ir.traits import BROADCASTING, FILTER_SLOT, PRODUCTS, RECURRENT, REDUCTIONS, UNARY
from optimizer.shapes.arguments import Sizes, Unknown, argument, axes_of, axis_in, elements, shape_of, sizes
from optimizer.shapes.arithmetic import broadcast, floor_div


def broadcast_shapes(shapes: Iterable[Sizes]) -> list[Dim | None]:
    result: list[Dim | None] = []
    for shape in shapes:
        pairs = zip_longest(reversed(result), reversed(shape), fillvalue=1)
        result = [_broadcast(a, b) for a, b in pairs][::-1]
    return result


def _broadcast(a: Dim | None, b: Dim | None) -> Dim | None:
    if a is not None and b is not None:
        return broadcast(a, b)
    known = b if a is None else a
    return known if isinstance(known, int) and known != 1 else None


@sizes(*UNARY, *QUANTIZE, *DEQUANTIZE)
@sizes("""BatchNormalization Bernoulli CumSum EyeLike GroupNormalization Hardmax InstanceNormalization LRN
    LogSoftmax LpNormalization MeanVarianceNormalization RMSNormalization RandomNormalLike RandomUniformLike
    ReverseSequence RotaryEmbedding Scatter ScatterElements ScatterND Softmax Trilu""")
def like_input(node: Node) -> list[Sizes]:
    return [shape_of(node)]


@sizes("Dropout")
def dropout(node: Node) -> list[Sizes]:
    return [shape_of(node)] * 2


@sizes("DynamicQuantizeLinear")
def dynamic_quantize(node: Node) -> list[Sizes]:
    return [shape_of(node), (), ()]


@sizes("LayerNormalization")
def layer_normalization(node: Node) -> list[Sizes]:
    shape = shape_of(node)
    axis = axis_in(node.attr("axis"), len(shape))
    statistics = shape[:axis] + (1,) * (len(shape) - axis)
    return [shape, statistics, statistics]


@sizes(*BROADCASTING)
def broadcasting(node: Node) -> list[Sizes]:
    shapes = [shape_of(node, slot) for slot in range(len(node.inputs))]
    distinct = [shape for shape in dict.fromkeys(shapes) if shape]
    return [distinct[0] if len(distinct) == 1 else broadcast_shapes(distinct)]


@sizes("PRelu")
def parametric_relu(node: Node) -> list[Sizes]:
    """onnxruntime lets the slope broadcast the input too, which the standard does not."""
    return [broadcast_shapes([shape_of(node), node.input(1).shape or ()])]


@sizes("Expand")
def expand(node: Node) -> list[Sizes]:
    return [broadcast_shapes([shape_of(node), elements(node.input(1))])]


def _reduced(node: Node, axes: Iterable[int]) -> list[Sizes]:
    gone, shape = set(axes), shape_of(node)
    if node.attr("keepdims"):
        return [[1 if axis in gone else dim for axis, dim in enumerate(shape)]]
    return [[dim for axis, dim in enumerate(shape) if axis not in gone]]


@sizes(*REDUCTIONS)
def reduction(node: Node) -> list[Sizes]:
    return _reduced(node, reduced_axes(node))


def reduced_axes(node: Node) -> list[int]:
    rank = len(shape_of(node))
    return axes_of(node, 1, rank) or ([] if node.attr("noop_with_empty_axes") else list(range(rank)))


@sizes("ArgMax ArgMin")
def position_of_extreme(node: Node) -> list[Sizes]:
    return _reduced(node, [axis_in(node.attr("axis"), len(shape_of(node)))])


@sizes("TopK")
def top_k(node: Node) -> list[Sizes]:
    shape: list[Dim | None] = list(shape_of(node))
    (shape[node.attr("axis")],) = argument(node, "k", 1) or [None]
    return [shape, shape]


@sizes(*PRODUCTS - {"Gemm"})
def matrix_product(node: Node) -> list[Sizes]:
    a, b = shape_of(node), shape_of(node, FILTER_SLOT[node.op])
    if not a or not b:
        raise Unknown
    columns = b[-1:] if len(b) > 1 else ()
    return [[*broadcast_shapes([a[:-2], b[:-2]]), *a[-2:-1], *columns]]


@sizes("Gemm")
def gemm(node: Node) -> list[Sizes]:
    a, b = shape_of(node), shape_of(node, 1)
    if len(a) != 2 and node.attr("transA"):
        raise Unknown
    rows = a[1:] if node.attr("transA") else a[:-1]
    return [[*rows, b[0 if node.attr("transB") else 1]]]


@sizes("Attention")
def attention(node: Node) -> list[Sizes]:
    query, key, value = (shape_of(node, slot) for slot in range(3))
    if len(query) == 4:
        result = [*query[:3], value[3]]
    else:
        heads = node.attr("kv_num_heads")
        key, value = ((batch, heads, count, floor_div(width, heads)) for batch, count, width in (key, value))
        result = [*query[:2], node.attr("q_num_heads") * value[3]]
    length = key[2] + (shape_of(node, 4)[2] if node.optional(4) else 0)
    return [result, *([*shape[:2], length, shape[3]] for shape in (key, value))]


@sizes("Einsum")
def einsum(node: Node) -> list[Sizes]:
    shapes = [shape_of(node, slot) for slot in range(len(node.inputs))]
    terms, result = terms_of(node, list(map(len, shapes)))
    axes: dict[str, Sizes] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for label, size in zip(term, shape, strict=True):
            axes[label] = broadcast_shapes([axes.get(label, ()), (size,)])
    return [[axes[label][0] for label in result]]


@sizes(*RECURRENT)
def recurrent(node: Node) -> list[Sizes]:
    first, second, _ = node.input(0).shape or (None, None, None)
    directions = 2 if node.attr("direction") == "bidirectional" else 1
    hidden = node.attr("hidden_size") or shape_of(node, 2)[2]
    if node.attr("layout"):
        return [[first, second, directions, hidden], *[[first, directions, hidden]] * 2]
    return [[first, directions, second, hidden], *[[directions, second, hidden]] * 2]
