"""Conditions and patterns that were seen in Qualcomm's compiler. Any target file can name them."""

from __future__ import annotations

from onnx import TensorProto

from optimizer.ir.graph import Node, present
from optimizer.ir.types import type_name
from optimizer.ir.view import GraphView
from optimizer.targets.registry import condition, pattern


@condition()
def cast_in_one_step(node: Node, view: GraphView) -> str | None:
    source, made = view.input(node, 0), node.output
    had = source.dtype if source else 0
    if had == TensorProto.FLOAT16 and made.dtype in (TensorProto.BOOL, TensorProto.UINT8):
        return f"it casts float16 straight to {type_name(made.dtype)}"
    if (
        made.dtype == TensorProto.INT64
        and view.is_output(made)
        and had not in (TensorProto.INT32, made.dtype)
    ):
        return f"it makes an output of int64 from {type_name(had)}"
    return None


@condition()
def integer_output_of_rank_5(node: Node, view: GraphView) -> str | None:
    made = node.output
    is_one = made.dtype in (TensorProto.INT64, TensorProto.UINT8) and made.rank == 5 and view.is_output(made)
    return f"it makes an output of {type_name(made.dtype)} and rank 5" if is_one else None


@condition()
def rank_5_times_matrix(node: Node, view: GraphView) -> str | None:
    """With a bias the two are one Gemm."""
    ranks = [value.rank for value in present(view.inputs(node))]
    is_bare = ranks == [5, 2] and not view.only_reader(node.output, "Add")
    return "it multiplies a tensor of rank 5 by a matrix" if is_bare else None


@condition()
def rare_rounding(node: Node, view: GraphView) -> str | None:
    """Of a Resize to the nearest element."""
    grid, rounding = node.attr("coordinate_transformation_mode"), node.attr("nearest_mode")
    if node.attr("mode") != "nearest" or rounding is None:
        return None
    if node.output.rank in (4, None):
        is_taken = grid != "asymmetric" or rounding in ("floor", "round_prefer_ceil")
    elif rounding == "floor":
        is_taken = grid != "pytorch_half_pixel"
    else:
        is_taken = (grid, rounding) == ("align_corners", "round_prefer_ceil")
    return None if is_taken else f"it rounds {grid} positions by {rounding}"


@pattern
def rank_6_shuffle(node: Node, view: GraphView) -> bool:
    """a Reshape, Transpose and Reshape of rank 6 that leave an axis of size 1 in place"""
    source = view.input(node, 0)
    middles = (node, source and source.producer, view.only_reader(node.output, "Transpose"))
    for middle in (each for each in middles if each and each.op == "Transpose"):
        opened, last = view.input(middle, 0), view.only_reader(middle.output, "Reshape")
        if opened and last and (first := opened.made_by("Reshape")) and not view.is_shared(opened):
            moves = enumerate(zip(middle.attr("perm", ()), opened.shape or (), strict=False))
            stays = any(axis == origin and size == 1 for axis, (origin, size) in moves)
            ends = present([view.input(first, 0), last.output])
            if stays and opened.rank == 6 and all((end.rank or 0) < 6 for end in ends):
                return node in (first, middle, last)
    return False
