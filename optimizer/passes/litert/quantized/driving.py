"""The order of the rules for quantized models: this pass's own, and those that end the pass `litert`."""

from __future__ import annotations

from optimizer.engine.deferring import Work
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.worklist import apply_rules
from optimizer.ir.schemas import DEQUANTIZE, QUANTIZE
from optimizer.passes.litert.quantized import conversions, int8, operands, operators, quantizers, selecting

# Each group is applied to the whole graph before the next.
_BEFORE_LOWERING = (
    [operators.split_off_quantizers, operators.split_dynamic_product],
    [operators.multiply_integers_as_floats],
    [operators.write_out_dynamic_quantize],
    [quantizers.widen_scales, quantizers.quantize_weight, quantizers.widen_weight],
    [quantizers.select_between_quantizers],
    [quantizers.write_out_quantizer],
)
_AFTER_LOWERING = (
    [selecting.drop_requantization, operands.change_signedness, operands.change_signedness_of_weight],
    [selecting.select_integers, selecting.drop_requantization],
    [
        selecting.drop_requantization,
        selecting.drop_clamp_before_quantize,
        selecting.pad_with_zero_point,
        selecting.quantize_before_selecting,
        int8.round_ties_in_float,
        int8.compute_in_8_bits,
    ],
)
LOWERING_RULES = (
    *dict.fromkeys(rule for group in _AFTER_LOWERING for rule in group),
    conversions.lower_quantizer,
)


def _run(rewriter: Rewriter) -> None:
    for rules in _BEFORE_LOWERING:
        apply_rules(rewriter, rules)


def lower_quantized(rewriter: Rewriter) -> None:
    """Once all float operators are built-ins."""
    for rules in _AFTER_LOWERING:
        apply_rules(rewriter, rules)
    for ops in (QUANTIZE, DEQUANTIZE):  # a QUANTIZE can absorb the Dequantize before it
        for node in rewriter.graph.sorted_nodes():
            if node.op in ops and node.alive:
                rewriter.attempt(conversions.lower_quantizer, node)


WORK = Work([rule for group in _BEFORE_LOWERING for rule in group], _run, lambda _: None)
