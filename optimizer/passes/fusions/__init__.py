"""Join neighbouring operators into one."""

from optimizer.builders import growth
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Pass
from optimizer.engine.worklist import apply_rules, changed_nodes
from optimizer.passes.fusions import (
    activations,
    arithmetic,
    broadcasts,
    casts,
    clips,
    concats,
    layers,
    pads,
    reshapes,
    slices,
)
from optimizer.passes.fusions.branches import inline_constant_if
from optimizer.passes.fusions.dense import fuse_gemm_of_rows
from optimizer.passes.fusions.dilations import fuse_dilated_conv
from optimizer.passes.fusions.nan_guards import drop_nan_guard
from optimizer.passes.fusions.normalization import fuse_group_norm, fuse_instance_norm, fuse_layer_norm
from optimizer.passes.fusions.scales import fuse_input_scale, hoist_scale
from optimizer.passes.fusions.sequences import unpack_sequence
from optimizer.phrases import counted

# These go first, or a Conv would absorb the first Add of a HardSigmoid.
_PATTERNS = (
    inline_constant_if,
    unpack_sequence,
    fuse_dilated_conv,
    *clips.RULES,
    *activations.RULES,
    fuse_layer_norm,
    fuse_instance_norm,
    fuse_group_norm,
)
_NEIGHBOURS = (
    *reshapes.RULES,
    *layers.RULES,
    hoist_scale,
    fuse_input_scale,
    *pads.RULES,
    *arithmetic.RULES,
    *broadcasts.RULES,
    drop_nan_guard,
    *casts.RULES,
    *concats.RULES,
    slices.merge_slices,
)


def _run(rewriter: Rewriter) -> None:
    _mention_overridable_weights(rewriter)
    growth.room.forget(rewriter)
    apply_rules(rewriter, _PATTERNS, changed_nodes(rewriter, "patterns", reach=10))
    apply_rules(rewriter, _NEIGHBOURS, changed_nodes(rewriter, "neighbours", reach=4))
    nodes = changed_nodes(rewriter, slices.split_all, reach=1)
    if nodes is None or any(node.op == "Slice" for node in nodes):
        slices.split_all(rewriter)


def _conclude(rewriter: Rewriter) -> None:
    """No permutation crosses a Gemm of rows, so it waits until the Transposes have their places."""
    before = len(rewriter.trace.steps)
    apply_rules(rewriter, [fuse_gemm_of_rows])
    if len(rewriter.trace.steps) > before:
        apply_rules(rewriter, [reshapes.merge_reshapes, layers.fuse_into_gemm])


def _mention_overridable_weights(rewriter: Rewriter) -> None:
    if count := len(rewriter.graph.overridable):
        rewriter.remark(
            "overridable_weights",
            f"the model lists {counted(count, 'weight')} among its inputs, and what a caller may override "
            "cannot be folded or fused; --freeze-initializers makes such weights constants",
            notice=True,
        )


PASS = Pass(
    "fusions",
    "Join neighbouring operators into one.",
    (*_PATTERNS, *_NEIGHBOURS, slices.join_slices_into_split, fuse_gemm_of_rows),
    _run,
    conclude=_conclude,
)
