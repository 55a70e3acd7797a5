"""The order in which the rules of the layout pass are tried."""

from __future__ import annotations

from optimizer.engine.deferring import Work
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.worklist import apply_rules
from optimizer.ir.graph import Node, Role
from optimizer.passes.layout import filters, free_ports, interface, lowering, wrapping
from optimizer.passes.layout.functions import DOMAIN, kernel_of, names_taken
from optimizer.passes.layout.lowering import lower_to_channels_last
from optimizer.passes.layout.operators import OPERATORS
from optimizer.passes.layout.quantized_groups import move_between_quantizers
from optimizer.passes.transposes.group_norms import write_out_group_norm

VENDOR_NOTICE = (
    f"This model has channels-last operators in the domain {DOMAIN}. onnxruntime runs them, but no vendor's "
    "compiler knows that domain: for one of those, use --target instead, which writes standard ONNX."
)


def _run(rewriter: Rewriter) -> None:
    options, trace = rewriter.options, rewriter.trace
    before = len(trace.steps)
    if options.io_layout in ("nchw", "nhwc"):
        interface.set_all(rewriter)
    if options.layout == "nhwc":
        _lower(rewriter)
    elif rewriter.target.name and trace.passes_for(Role.PLACEMENT):
        apply_rules(rewriter, [move_between_quantizers])
        wrapping.expose_all(rewriter)
    # The choice waits until the Transpose pass has placed the new conversions, and needs it afterwards.
    if options.io_layout == "free" and len(trace.steps) == before and trace.passes_for(Role.PLACEMENT):
        free_ports.free_all(rewriter)


def _lower(rewriter: Rewriter) -> None:
    lowering.has_lowered.set(rewriter, True)
    taken = names_taken(rewriter.graph)
    try:
        for node in rewriter.graph.sorted_nodes():
            if rewriter.options.aggressive and node.op in write_out_group_norm.roots:
                rewriter.attempt(write_out_group_norm, node, True)
            if node.op in OPERATORS and node.alive:
                rewriter.attempt(lower_to_channels_last, node, taken)
            elif node.function is not None and node.domain != DOMAIN:
                _remark_on_function(rewriter, node)
    finally:  # --stop-after may end the run here, and that export needs the notice too
        if lowered := [(n, kernel) for n in rewriter.graph.sorted_nodes() if (kernel := kernel_of(n))]:
            rewriter.remark(lower_to_channels_last.name, VENDOR_NOTICE, notice=True)
    lowering.merge_all(rewriter, lowered)
    filters.store_all(rewriter, lowered)


def _remark_on_function(rewriter: Rewriter, call: Node) -> None:
    assert call.function is not None
    if inner := next(
        (n.op_type for n in call.function.node if not n.domain and n.op_type in OPERATORS), None
    ):
        reason = f"The {inner} inside the model's function {call.op_type} stays channels-first."
        rewriter.remark(lower_to_channels_last.name, reason, notice=True)


WORK = Work(
    [
        interface.set_io_layout,
        lower_to_channels_last,
        lowering.merge_conversions,
        filters.store_filter,
        free_ports.choose_io_layout,
        move_between_quantizers,
        wrapping.expose_target_transposes,
        wrapping.leave_transpose_to_target,
        wrapping.hold_transpose_before_parts,
    ],
    _run,
    wrapping.conclude,
    lowering.awaits_lowering,
)
