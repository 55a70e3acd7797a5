"""Operators that rearrange a tensor, or make one of a given shape."""

from __future__ import annotations

from optimizer.ir.dims import Dim, product
from optimizer.ir.graph import Node
from optimizer.shapes.arguments import Sizes, Unknown, axes_of, axis_in, elements, given_axes, shape_of, sizes
from optimizer.shapes.arithmetic import ceil_div, floor_div, maximum
from optimizer.shapes.bounds import at_least, differ
from optimizer.shapes.ratios import Ratio


@sizes("Reshape")
def reshape(node: Node) -> list[Sizes]:
    source, target = node.input(0).shape, elements(node.input(1))
    result = [_target_size(node, axis, dim, -1 in target) for axis, dim in enumerate(target)]
    known = [dim for dim in result if dim is not None]
    if source is not None and len(known) == len(result) - 1:
        rest, left = product(known), result.index(None)
        if rest != 0 and (target[left] == -1 or at_least(rest, 1)):
            result[left] = floor_div(product(source), rest)
    return [result]


def _target_size(node: Node, axis: int, dim: Dim | None, has_wildcard: bool) -> Dim | None:
    """The size for one entry of the target. Unknown if a computed entry might be -1 or 0."""
    source = node.input(0).shape
    own = source[axis] if source is not None and axis < len(source) else None
    if dim == 0 and not node.attr("allowzero"):
        return own
    if dim is None or dim == own or at_least(dim, 1, smallest=1):
        return dim
    # A computed 0 would copy a size. With no -1 to make up for that, the elements no longer fit.
    harmless = node.attr("allowzero") or not has_wildcard
    return dim if harmless and at_least(dim, 0, smallest=1) else None


@sizes("Flatten")
def flatten(node: Node) -> list[Sizes]:
    shape, axis = node.input(0).shape, node.attr("axis")
    return [[None, None] if shape is None else [product(shape[:axis]), product(shape[axis:])]]


@sizes("Squeeze")
def squeeze(node: Node) -> list[Sizes]:
    shape = shape_of(node)
    axes = axes_of(node, 1, len(shape))
    if axes == [] or (axes is None and not all(dim == 1 or differ(dim, 1) for dim in shape)):
        raise Unknown  # runtimes disagree on an empty list
    return [[dim for axis, dim in enumerate(shape) if (dim != 1 if axes is None else axis not in axes)]]


@sizes("Unsqueeze")
def unsqueeze(node: Node) -> list[Sizes]:
    shape, axes = list(shape_of(node)), given_axes(node) or []
    for axis in sorted(axis_in(axis, len(shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return [shape]


@sizes("Transpose")
def transpose(node: Node) -> list[Sizes]:
    if (perm := node.attr("perm")) is None:
        return [shape_of(node)[::-1]]
    shape = node.input(0).shape
    if shape is not None and len(shape) != len(perm):
        raise Unknown
    return [[None if shape is None else shape[axis] for axis in perm]]


@sizes("DepthToSpace")
def depth_to_space(node: Node) -> list[Sizes]:
    (batch, depth, height, width), block = shape_of(node), node.attr("blocksize")
    return [[batch, floor_div(depth, block * block), height * block, width * block]]


@sizes("SpaceToDepth")
def space_to_depth(node: Node) -> list[Sizes]:
    (batch, depth, height, width), block = shape_of(node), node.attr("blocksize")
    return [[batch, depth * block * block, floor_div(height, block), floor_div(width, block)]]


@sizes("Tile")
def tile(node: Node) -> list[Sizes]:
    pairs = zip(shape_of(node), elements(node.input(1)), strict=True)
    return [[None if times is None else dim * times for dim, times in pairs]]


def read_axes(node: Node) -> slice:
    """The axes whose sizes a Shape returns."""
    return slice(node.attr("start", 0), node.attr("end"))


@sizes("Shape")
def shape(node: Node) -> list[Sizes]:
    source = node.input(0).shape
    return [[None if source is None else len(source[read_axes(node)])]]


@sizes("Size")
def size(node: Node) -> list[Sizes]:
    return [()]


@sizes("ConstantOfShape")
def constant_of_shape(node: Node) -> list[Sizes]:
    return [elements(node.input(0))]


@sizes("Range")
def number_range(node: Node) -> list[Sizes]:
    start, limit, delta = (_whole(elements(node.input(slot))[0]) for slot in range(3))
    if start is None or limit is None or not isinstance(delta, int) or delta == 0:
        return [[None]]
    return [[maximum(ceil_div(limit - start, delta), 0)]]


def _whole(element: Dim | Ratio | None) -> Dim | None:
    if isinstance(element, Ratio):
        return element.above if element.below == 1 else None
    return element


@sizes("NonZero")
def non_zero(node: Node) -> list[Sizes]:
    return [[node.input(0).rank or None, None]]


@sizes("OneHot")
def one_hot(node: Node) -> list[Sizes]:
    result: list[Dim | None] = list(shape_of(node))
    result.insert(axis_in(node.attr("axis"), len(result) + 1), _whole(elements(node.input(1))[0]))
    return [result]
