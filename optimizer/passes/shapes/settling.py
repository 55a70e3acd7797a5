"""Rewrites nodes for which ONNX's shape inference would newly disagree with onnxruntime.

The checker and onnxruntime's own planning go by that inference. Once sizes are pinned or folded it sees more
than it did in the original, and a model that ran would no longer load.
"""

from __future__ import annotations

from contextlib import suppress
from copy import deepcopy

import numpy as np
import onnx

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.engine.state import RunState
from optimizer.errors import Refusal
from optimizer.export.value_info import graphs_in, passes_inference
from optimizer.export.writer import write_model
from optimizer.ir.graph import Node
from optimizer.ir.to_proto import store_arguments
from optimizer.ir.traits import POOLS
from optimizer.shapes.arguments import INTEGER_RANGES
from optimizer.shapes.disputes import DISPUTABLE, is_disputed
from optimizer.shapes.inference import failure_with, infer_graph
from optimizer.shapes.operators.indexing import cuts, runs_back_without_end
from optimizer.shapes.operators.windows import pads_without_ceil, scales_of


def _respell(node: Node, rewriter: Rewriter) -> Node | None:
    """A node that does in every runtime what this one does in onnxruntime."""
    source = node.input(0)
    if node.op in POOLS and (pads := pads_without_ceil(node)) is not None:
        return rewriter.clone(node, ceil_mode=None, auto_pad=None, pads=pads)
    if node.op == "Slice":
        lowest = INTEGER_RANGES[node.input(2).dtype][0]
        ends = [lowest if runs_back_without_end(cut) else cut.end for cut in cuts(node)]
        if all(isinstance(end, int) for end in ends):
            inputs = list(node.inputs)
            inputs[2] = rewriter.constant(ends, node.input(2).dtype)
            return rewriter.clone(node, inputs)
    if node.op == "Squeeze" or (node.op == "SplitToSequence" and node.input(1).ints() == [1]):
        return rewriter.clone(node, [source], axes=None)
    if node.op == "Resize" and rewriter.opset >= 11 and (sizes := _equal_sizes(node)) is not None:
        no_scales = rewriter.constant(np.zeros(0, np.float32)) if rewriter.opset < 13 else None
        inputs = [source, node.optional(1), no_scales, rewriter.constant(sizes)]
        return rewriter.clone(node, inputs, keep_aspect_ratio_policy=None)
    return None


def _equal_sizes(node: Node) -> list[int] | None:
    """The sizes of a Resize, if the scales that follow from them are the very ones that it has."""
    sizes = []
    for size, scale in scales_of(node):
        if not isinstance(size, int) or not size:
            return None
        sizes.append(int(np.float32(size) * np.float32(scale)))
        if np.float32(sizes[-1]) / np.float32(size) != np.float32(scale):
            return None
    return sizes


@rule()
def settle_disputed_size(node: Node, rewriter: Rewriter, may_hide: bool) -> Outcome:
    """Where ONNX would come to infer a size that onnxruntime does not give, the node is spelled otherwise."""
    infer_graph(rewriter.graph)
    if (successor := _respell(node, rewriter)) is None:
        return _hide_operand(node, rewriter) if may_hide else None
    if failure := failure_with(rewriter.graph, node.output, successor.output.shape):
        return Refusal(f"with the size that onnxruntime gives it, {failure}")
    rewriter.replace(node, *successor.outputs)
    dispute = _dispute(node)
    rewriter.remark(settle_disputed_size.name, f"{dispute}; it now has onnxruntime's", node, notice=True)
    return f"{dispute}, so it is spelled in a way that has onnxruntime's size in both."


def _hide_operand(node: Node, rewriter: Rewriter) -> str:
    """Hides the input's shape behind a Reshape whose target depends on the data, so that nothing folds it."""
    source, zero = node.input(0), rewriter.constant([0])
    flat = rewriter.add("Reshape", source, rewriter.constant([-1]))
    if rewriter.opset < 10:
        nothing = rewriter.add("Slice", flat, starts=[0], ends=[0])
    else:
        nothing = rewriter.add("Slice", flat, zero, zero)
    parts = rewriter.add("Shape", source), rewriter.add("Cast", nothing, to=onnx.TensorProto.INT64)
    # ONNX follows sizes through a Concat, but not through an Abs.
    hidden = rewriter.add("Reshape", source, rewriter.add("Abs", rewriter.add("Concat", *parts, axis=0)))
    rewriter.graph.unstated.add(hidden)
    rewriter.set_input(node, 0, hidden)
    notice = f"{_dispute(node)}; the sizes of its input are now read at run time"
    rewriter.remark(settle_disputed_size.name, notice, node, notice=True)
    return f"{notice}."


def _dispute(node: Node) -> str:
    return f"ONNX infers another size for {node.label} than onnxruntime gives it"


@RunState
def _original_types(rewriter: Rewriter) -> dict[str, onnx.TypeProto]:
    bare = deepcopy(rewriter.graph.proto)
    for graph in graphs_in(bare.graph):
        graph.ClearField("value_info")
    with suppress(onnx.shape_inference.InferenceError):
        graphs = graphs_in(onnx.shape_inference.infer_shapes(bare).graph)
        return {info.name: info.type for g in graphs for info in (*g.input, *g.value_info, *g.output)}
    return {}


def _was_inferred(node: Node, rewriter: Rewriter) -> bool:
    """Whether ONNX already infers this size in the original, so that the disagreement is not ours."""
    found = _original_types(rewriter).get(node.output.name, onnx.TypeProto())
    tensor = found.sequence_type.elem_type.tensor_type if node.output.type else found.tensor_type
    if node.output.shape is None or not tensor.HasField("shape"):
        # The ranks disagree. The more input sizes are fixed, the more onnxruntime folds with the wrong one.
        source = _original_types(rewriter).get(node.input(0).name, onnx.TypeProto()).tensor_type.shape.dim
        fixed = sum(isinstance(dim, int) for dim in node.input(0).shape or ())
        return tensor.HasField("shape") and sum(dim.HasField("dim_value") for dim in source) >= fixed
    shapes = zip(node.output.shape, tensor.shape.dim, strict=False)
    return any(theirs.HasField("dim_value") and not isinstance(ours, int) for ours, theirs in shapes)


def _disputed(rewriter: Rewriter, nodes: list[Node]) -> list[Node]:
    return [node for node in nodes if node.op in DISPUTABLE and is_disputed(node, rewriter.opset)]


def settle_new_disputes(rewriter: Rewriter, nodes: list[Node]) -> None:
    """Runs early, so that the sizes downstream of such a node become known."""
    for node in _disputed(rewriter, nodes):
        is_new = node.alive and not _was_inferred(node, rewriter)
        if is_new and rewriter.attempt(settle_disputed_size, node, False):
            infer_graph(rewriter.graph)


def settle_last_disputes(rewriter: Rewriter) -> None:
    """Runs last, since other rules would undo `_hide_operand`. Includes old disputes that newly fail."""
    if not (nodes := _disputed(rewriter, rewriter.graph.sorted_nodes())):
        return
    export = write_model(rewriter.trace.at(len(rewriter.trace.steps)), store_arguments)
    newly_fails = not passes_inference(export) and passes_inference(rewriter.graph.proto)
    for node in nodes:
        if node.alive and (newly_fails or not _was_inferred(node, rewriter)):
            rewriter.attempt(settle_disputed_size, node, True)
    infer_graph(rewriter.graph)
