"""Moves what follows a Conv, Gemm or MatMul into its weights and bias."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce

import numpy as np
from onnx import TensorProto

from optimizer.builders import growth
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.schemas import DEQUANTIZE
from optimizer.ir.tensor import Array, Tensor
from optimizer.ir.types import FLOATS
from optimizer.passes.fusions.affine import AFFINE_OPS, Affine, affine_of, rounded
from optimizer.passes.fusions.matching import next_node, other_operand, refuse_if_taken_apart, spans
from optimizer.passes.fusions.regrouping import check_gemm_bias, check_regrouping, longest_safe
from optimizer.phrases import byte_size, listed


@rule("Conv", "ConvTranspose")
def fuse_into_conv(node: Node, rewriter: Rewriter) -> Outcome:
    """A BatchNorm, or a per-channel Mul or Add, after a convolution becomes part of its weights and bias."""
    shape = node.input(1).shape
    if shape is None or len(shape) < 3 or not isinstance(shape[0], int) or not isinstance(shape[1], int):
        return None
    groups = node.attr("group")
    channels = shape[0] if node.op == "Conv" else shape[1] * groups
    followers, affine = _followers(node, rewriter, len(shape), 1, channels)
    if not followers:
        return None
    spatial = [1] * (len(shape) - 2)
    if node.op == "Conv":
        factors = affine.scale.reshape(channels, 1, *spatial)
    else:  # its weight is [inputs, outputs of one group, ...]
        by_group = affine.scale.reshape(groups, -1, *spatial)
        factors = np.repeat(by_group, shape[0] // groups, axis=0)
    weight = scaled_weight(node, rewriter, factors) if affine.scales else node.input(1)
    return _absorb(node, rewriter, followers, affine, weight, _bias(node, rewriter, affine))


@rule("Gemm")
def fuse_into_gemm(node: Node, rewriter: Rewriter) -> Outcome:
    """A BatchNorm, or a per-column Mul or Add, after a Gemm becomes part of its weights and bias."""
    weight, transposed = node.input(1), node.attr("transB")
    if (
        not weight.shape
        or weight.rank != 2
        or (node.output.rank != 2 and rewriter.opset >= 29)  # from there on it takes any rank
        or not isinstance(columns := weight.shape[0 if transposed else 1], int)
    ):
        return None
    followers, affine = _followers(
        node, rewriter, 2, 1, columns, lambda step: bool(weight.const) or not step.scales
    )
    if not followers:
        return None
    if affine.scales:
        weight = scaled_weight(node, rewriter, affine.scale[:, None] if transposed else affine.scale)
    bias = _bias(node, rewriter, affine)
    return _absorb(node, rewriter, followers, affine, weight, bias, beta=None)


@rule("MatMul")
def fuse_into_matmul(node: Node, rewriter: Rewriter) -> Outcome:
    """A per-column Mul or BatchNorm after a MatMul, or after its bias, becomes part of its weights."""
    weight, rank = node.input(1).const, node.output.rank
    if not weight or len(weight.shape) != 2 or not rank:
        return None
    followers, affine = _followers(node, rewriter, rank, rank - 1, weight.shape[1])
    if not affine.scales:
        return None
    result = rewriter.clone(node, [node.input(0), scaled_weight(node, rewriter, affine.scale)]).output
    if bias := _bias(node, rewriter, affine):
        result = rewriter.add("Add", result, bias)
    rewriter.replace(followers[-1].output, result)
    rest = ", and one Add is left for the bias" if bias else ""
    return f"The weights of {node.label} take over the scale of the {_kinds(followers)} after it{rest}."


@rule("MatMul", "Gemm")
def fuse_gemm(node: Node, rewriter: Rewriter) -> Outcome:
    """A product of two matrices and the Add after it are one Gemm."""
    if node.input(0).rank != 2 or node.input(1).rank != 2 or node.optional(2) is not None:
        return None
    # Exporters flatten the input of a dense layer, and add its bias after they have reshaped the result.
    view = next_node(node.output, "Reshape")
    product = view.output if view else node.output
    add = next_node(product, "Add")
    if add is None or product.dtype not in FLOATS or (bias := other_operand(add, product)) is product:
        return None
    columns = (node.output.shape or ())[-1:]
    if view and not (bias.rank == 1 and product.shape and bias.shape == product.shape[-1:] == columns):
        return None
    if bias.rank is None or not spans([product.shape], add.output.shape):
        return Refusal(f"{add.label} may broadcast the product, which a Gemm cannot")
    _refuse_if_quantized(node)
    refuse_if_taken_apart(rewriter, node)
    check_gemm_bias(rewriter, node, add, product)
    attrs = node.attrs | {"beta": None}
    inputs = [node.input(0), node.input(1), bias]
    result = rewriter.add_node("Gemm", inputs, attrs, succeeds=node if node.op == "Gemm" else None).output
    if view:
        result = rewriter.clone(view, [result, view.input(1)]).output
    rewriter.replace(add, result)
    return f"{node.label} multiplies two matrices, so it and {add.label} are one Gemm."


def _followers(
    layer: Node,
    rewriter: Rewriter,
    rank: int,
    axis: int,
    channels: int,
    fits: Callable[[Affine], bool] = lambda step: True,
) -> tuple[list[Node], Affine]:
    """The run of per-channel operators after a layer, and what they do to each channel."""
    nodes: list[Node] = []
    steps: list[Affine] = []
    value = layer.output
    while (node := next_node(value, *AFFINE_OPS)) and (step := affine_of(node, value, rank)) and fits(step):
        sizes = dict(enumerate(step.shape, rank - len(step.shape)))
        if len(sizes) > rank or any(size != 1 and (i, size) != (axis, channels) for i, size in sizes.items()):
            break
        nodes.append(node)
        steps.append(step.flattened())
        value = node.output
    # A MatMul has no place for a bias, so it gains only from a scale.
    lengths = [
        n for n in range(1, len(nodes) + 1) if layer.op != "MatMul" or any(s.scales for s in steps[:n])
    ]
    if rewriter.target.narrows:
        # The target may bear a bias or a BatchNorm, and not the factor after it, so each is a step.
        lengths = [n for n in lengths if _is_of_one_kind(steps[lengths[0] - 1 : n])]
    if lengths:
        _refuse_if_quantized(layer)
        bias = Affine(shift=_old_bias(layer))
        length = longest_safe(
            lengths, lambda n: check_regrouping(rewriter, [bias, *steps[:n]], nodes[n - 1].output, layer)
        )
        nodes, steps = nodes[:length], steps[:length]
    else:
        _explain_batch_norm(layer)
    return nodes, reduce(Affine.then, steps, Affine(np.ones(channels), np.zeros(channels)))


def _is_of_one_kind(steps: Sequence[Affine]) -> bool:
    """Whether they are only shifts, or else BatchNorms or else factors with shifts after them."""
    first = steps[0]
    return all(first.scales and step.is_norm == first.is_norm for step in steps if step.scales)


def _explain_batch_norm(layer: Node) -> None:
    norm = next((n for n, slot in layer.output.uses if n.op == "BatchNormalization" and slot == 0), None)
    if norm is None or layer.op == "MatMul":
        return
    if layer.output.only_consumer is None:
        raise Refusal(f"its result is also needed without {norm.label}")
    if not all(value.const for value in present(norm.inputs[1:])):
        raise Refusal(f"the statistics of {norm.label} are not constant")
    if norm.attr("training_mode") or any(value.name for value in norm.outputs[1:]):
        raise Refusal(f"{norm.label} is in training mode")


def _refuse_if_quantized(layer: Node) -> None:
    if layer.input(1).made_by(*DEQUANTIZE):
        raise Refusal(
            "its weights are quantized, and the Quantize and Dequantize nodes must keep their places"
        )


def scaled_weight(layer: Node, rewriter: Rewriter, factors: Array) -> Value:
    weight = layer.input(1)
    if not weight.const:
        raise Refusal("its weights are not constant")
    # float16 would round the factors before they are applied.
    with np.errstate(over="ignore"):
        factors = factors.astype(np.float64 if weight.dtype == TensorProto.DOUBLE else np.float32)

    multiply = np.errstate(all="ignore")(lambda rows, part: rows * part)
    scaled = (multiply(*block) for block in weight.const.blocks(factors))
    _check_range(scaled, (1,) * (len(weight.const.shape) - factors.ndim) + factors.shape, weight.dtype)
    return _replacement(layer, rewriter, weight, weight.const.mapped(multiply, factors))


def _check_range(blocks: Iterable[Array], channels: tuple[int, ...], dtype: int) -> None:
    """Check that the type holds each channel's largest element, however the weight is cut into blocks."""
    within = tuple(axis for axis, size in enumerate(channels) if size == 1)
    parts = [np.abs(block).max(within, keepdims=True, initial=0) for block in blocks]
    peaks = np.max(parts, axis=0) if not channels or 0 in within else np.concatenate(parts)
    rounded(peaks, dtype)
    if dtype == TensorProto.FLOAT16:  # a later layer may amplify any one channel
        rounded(np.array(peaks[peaks > 0].min(initial=1)), dtype)


def _old_bias(layer: Node) -> Array:
    old = layer.optional(2)
    if old is None:
        return np.zeros(())
    if not old.const:
        raise Refusal("its bias is not constant")
    return np.asarray(old.const.numpy().astype(np.float64) * layer.attr("beta", 1))


def _bias(layer: Node, rewriter: Rewriter, affine: Affine) -> Value | None:
    old = layer.optional(2)
    if old is None and not affine.shifts:
        return None
    after = Affine(shift=_old_bias(layer)).then(affine).shift
    return _replacement(layer, rewriter, old, Tensor.of(rounded(after, layer.input(1).dtype)))


def _replacement(layer: Node, rewriter: Rewriter, old: Value | None, tensor: Tensor) -> Value:
    """A new constant for this layer alone. Other users keep the old one."""
    # A new bias takes the place of the constants of the nodes that go, if those were not mere scalars.
    follower = layer.output.only_consumer
    operands = present(follower.inputs) if follower and old is not layer.input(1) else []
    freed = sum(growth.freed_bytes(value, (layer, follower)) for value in present([old, *operands]))
    if not growth.spend(rewriter, tensor.nbytes - freed):
        cause = "its weights are shared, and a copy" if old is layer.input(1) else "a bias of its own"
        raise Refusal(f"{cause} would add {byte_size(tensor.nbytes - freed)} to the file")
    return rewriter.constant(tensor, name=old.name if old else f"{layer.label}_bias")


def _absorb(
    layer: Node,
    rewriter: Rewriter,
    followers: Sequence[Node],
    affine: Affine,
    weight: Value,
    bias: Value | None,
    **attrs: None,
) -> str:
    fused = rewriter.clone(layer, [layer.input(0), weight, bias], **attrs)
    rewriter.replace(followers[-1].output, fused.output)
    parts = ["weights"] * affine.scales + ["bias"] * (bias is not None)
    return f"Fold the {_kinds(followers)} after {layer.label} into its {listed(parts or ['weights'])}."


def _kinds(nodes: Sequence[Node]) -> str:
    return listed(dict.fromkeys(node.op_type for node in nodes))


RULES = (fuse_into_conv, fuse_into_gemm, fuse_into_matmul, fuse_gemm)
