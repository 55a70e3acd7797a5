"""Nodes that cannot run at the sizes that are known for them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import zip_longest

from optimizer.ir.dims import Dim, Shape, format_shape, product
from optimizer.ir.graph import Node, Scope, present
from optimizer.ir.traits import BROADCASTING, RECURRENT
from optimizer.shapes.arguments import Unknown, axes_of, content_of, elements, shape_of
from optimizer.shapes.operators.windows import overhangs


def _clash(dims: Iterable[Dim]) -> bool:
    return len({dim for dim in dims if isinstance(dim, int)}) > 1


def _shapes(node: Node) -> list[Shape]:
    return [value.shape for value in present(node.inputs) if value.shape is not None]


def _broadcast_fails(node: Node) -> bool:
    columns = zip_longest(*(reversed(shape) for shape in _shapes(node)), fillvalue=1)
    return any(_clash(dim for dim in column if dim != 1) for column in columns)


def _concat_fails(node: Node) -> bool:
    # Runtimes overlook an empty operand.
    shapes = [shape for shape in _shapes(node) if isinstance(count := product(shape), int) and count]
    if len({len(shape) for shape in shapes}) != 1:
        return bool(shapes)
    joined = node.attr("axis") % len(shapes[0])
    return any(_clash(column) for axis, column in enumerate(zip(*shapes, strict=True)) if axis != joined)


def _convolution_fails(node: Node) -> bool:
    source, filters = shape_of(node), shape_of(node, 1)
    if len(source) != len(filters):
        return True
    return _clash([source[1], filters[1] * node.attr("group")]) or overhangs(node)


def _product_fails(node: Node) -> bool:
    a, b = shape_of(node), shape_of(node, 1)
    if node.op == "MatMul":
        return _clash([a[-1], b[-2:][0]])
    return len(a) == len(b) == 2 and _clash([a[1 - node.attr("transA")], b[node.attr("transB")]])


def _reshape_fails(node: Node) -> bool:
    known = None not in elements(node.input(1)) and node.output.shape is not None
    return known and _clash([product(shape_of(node)), product(node.output.shape or ())])


def _squeeze_fails(node: Node) -> bool:
    shape = shape_of(node)
    return any(_clash([shape[axis], 1]) for axis in axes_of(node, 1, len(shape)) or ())


_FAILS: dict[str, Callable[[Node], bool]] = {
    **dict.fromkeys(BROADCASTING, _broadcast_fails),
    **dict.fromkeys(RECURRENT, lambda node: len(shape_of(node)) != 3),
    **dict.fromkeys(("Gemm", "MatMul"), _product_fails),
    "Concat": _concat_fails,
    "Conv": _convolution_fails,
    "Reshape": _reshape_fails,
    "Squeeze": _squeeze_fails,
    "Transpose": lambda node: len(node.attr("perm") or shape_of(node)) != len(shape_of(node)),
}


def taken_branch(node: Node) -> Scope | None:
    """The branch that an If takes, if sizes or constants decide it."""
    content = content_of(node.input(0))
    if content is None or content.size != 1 or content.item() is None:
        return None
    branch: Scope = node.attrs["then_branch" if content.item() else "else_branch"]
    return branch


def _sure_to_run(scope: Scope) -> Iterator[Node]:
    scopes = [scope]
    while scopes:
        for node in scopes.pop().nodes:
            yield node
            if node.op == "If" and (branch := taken_branch(node)) is not None:
                scopes.append(branch)


def failure_in(scope: Scope) -> str | None:
    """Why a graph or branch fails whenever it runs, if that is certain."""
    for node in _sure_to_run(scope):
        with suppress(Unknown, ArithmeticError, LookupError, ValueError):
            if node.op in _FAILS and _FAILS[node.op](node):
                shapes = ", ".join(format_shape(value.shape) for value in present(node.inputs)[:2])
                if node.op == "Reshape":
                    wanted = format_shape(elements(node.input(1)))
                    shapes = f"{format_shape(shape_of(node))}, which does not fit {wanted}"
                return f"the {node.op} '{node.label}' would fail on {shapes}"
    return None
