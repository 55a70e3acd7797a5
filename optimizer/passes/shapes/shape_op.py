"""`--shape-op`: each affine chain as one node that carries its matrix."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from optimizer.builders.materialize.chains import chain_ends, chain_of, sizes_in, tensors_read
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.dims import Dim, Expr, Shape
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.tensor import Tensor
from optimizer.ir.traits import SIZE_READERS
from optimizer.passes.shapes.presenting import present_chain

DOMAIN = "passlens.shapes"


@lru_cache(maxsize=64)
def affine_function(count: int, opset: int) -> onnx.FunctionProto:
    """matrix · [the sizes of all `count` inputs, 1]. A matrix of rank 1 gives a scalar."""
    inputs = [f"x{i}" for i in range(count)]
    weights = helper.make_node("Constant", [], ["matrix"])
    weights.attribute.add(name="value", ref_attr_name="matrix", type=AttributeProto.TENSOR)
    cast = helper.make_node("Cast", ["product"], ["sizes"])
    cast.attribute.add(name="to", ref_attr_name="to", type=AttributeProto.INT)
    nodes = [
        *(helper.make_node("Shape", [name], [f"{name}_shape"]) for name in inputs),
        helper.make_node("Constant", [], ["one"], value=numpy_helper.from_array(np.ones(1, np.int64))),
        helper.make_node("Concat", [*(f"{name}_shape" for name in inputs), "one"], ["dims"], axis=0),
        weights,
        helper.make_node("MatMul", ["matrix", "dims"], ["product"]),
        cast,
    ]
    name = "AffineShape" if count == 1 else f"AffineShape{count}"
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_function(DOMAIN, name, inputs, ["sizes"], nodes, opsets, ["matrix", "to"])


def _row(dim: Dim, columns: Shape) -> list[int] | None:
    """The coefficients that make `dim` of the columns and 1, if there are any."""
    row = [0] * len(columns)
    while isinstance(dim, Expr):
        monomial, coefficient = dim.terms[0]
        for index, column in enumerate(columns):
            if isinstance(column, Expr) and column.terms[0][0] == monomial:
                times, rest = divmod(coefficient, column.terms[0][1])
                if not rest:
                    row[index] += times
                    dim -= times * column
                    break
        else:
            return None
    return [*row, dim]


def _affine_form(sizes: Shape, tensors: list[Value]) -> list[list[int]] | None:
    columns = tuple(dim for tensor in tensors for dim in tensor.shape or ())
    rows = [row for dim in sizes if (row := _row(dim, columns)) is not None]
    return rows if tensors and len(rows) == len(sizes) else None


@rule()
def write_shape_op(node: Node, rewriter: Rewriter, end: Value) -> Outcome:
    """With --shape-op, a chain that is affine in the sizes that it reads becomes one node with a matrix."""
    chain, sizes = chain_of(end), sizes_in(end)
    if len(chain) < 2 or not sizes or end.rank not in (0, 1) or end.dtype == TensorProto.BOOL:
        return None
    tensors = [tensor for tensor in tensors_read(chain) if tensor.shape]
    if (rows := _affine_form(sizes, tensors)) is None:
        return None
    if rewriter.opset < 9:
        return Refusal(f"opset {rewriter.opset} has no MatMul of integers")
    for tensor in reversed(tensors):
        fewer = [other for other in tensors if other is not tensor]
        if (narrower := _affine_form(sizes, fewer)) is not None:
            tensors, rows = fewer, narrower
    function = affine_function(len(tensors), rewriter.opset)
    attrs = {"matrix": Tensor.of(np.array(rows if end.rank else rows[0], np.int64)), "to": end.dtype}
    call = rewriter.add_node(function.name, tensors, attrs, domain=DOMAIN, function=function)
    rewriter.replace(end, call.output)
    return f"{present_chain(rewriter, end)}; one node with a matrix does that instead."


def write_shape_ops(rewriter: Rewriter) -> None:
    """From the ends backward, so that of a chain that is not affine the longest affine parts are taken."""
    if not rewriter.options.shape_op:
        return
    nodes = rewriter.graph.sorted_nodes()
    wanted = set(chain_ends(nodes))
    for node in reversed(nodes):
        for value in node.outputs:
            if value in wanted and node.alive:
                rewriter.attempt(write_shape_op, node, value)
                if node.alive and node.op not in SIZE_READERS:
                    wanted.update(operand for operand in present(node.inputs) if operand.content is not None)
