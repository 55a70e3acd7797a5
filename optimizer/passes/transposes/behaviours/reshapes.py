"""Reshape, Flatten, Squeeze and Unsqueeze."""

from __future__ import annotations

from functools import lru_cache

from optimizer.engine.rewriter import Rewriter
from optimizer.errors import Refusal
from optimizer.ir.dims import format_shape
from optimizer.ir.graph import Node, Value
from optimizer.ir.permutation import Perm, inverse, permuted
from optimizer.passes.transposes.factors import carry
from optimizer.passes.transposes.flattening import absorb_after, layers_after, reorders_features
from optimizer.passes.transposes.plans import OUTPUT, Context, HeldFurtherOn, Plan, same_perm
from optimizer.passes.transposes.rearranging import rearrange

_text = lru_cache(maxsize=1024)(format_shape)


def reshaping(node: Node, port: int, perm: Perm, context: Context) -> Plan:
    """A permutation crosses where each group of merged or split axes stays together and in order."""
    same_perm((0, OUTPUT), port, perm)
    before, after = node.input(0).shape, node.output.shape
    if before is None or after is None:
        raise Refusal("has sizes that are known only at run time")
    other = carry(before, after, perm) if port == 0 else carry(after, before, perm)
    if other is None:
        reason = f"regroups {_text(before)} as {_text(after)}, across the moved axes"
        if port != 0 or not reorders_features(before, after, perm):
            raise Refusal(reason)
        if layers := layers_after(node, perm, context.options):
            return _into_weights(node, perm, layers)
        raise HeldFurtherOn(reason)
    perms = {port: perm, ~port: other}
    shape = permuted(after, perms[OUTPUT])

    def build(rewriter: Rewriter, inputs: list[Value | None]) -> list[Value]:
        assert inputs[0]
        return [rearrange(rewriter, inputs[0], shape, succeeds=node)]

    return Plan(perms, f"to {_text(shape)}", build=build)


def _into_weights(node: Node, perm: Perm, layers: list[Node]) -> Plan:
    made: list[Node] = []

    def build(rewriter: Rewriter, inputs: list[Value | None]) -> list[Value]:
        restored = rewriter.add("Transpose", inputs[0], perm=inverse(perm))
        made.append(rewriter.clone(node, [restored, *inputs[1:]]))
        return made[-1].outputs

    change = "the weights of the next layer take the new order"
    return Plan({0: perm}, change, build=build, claims=layers, finish=lambda rw: absorb_after(rw, made[-1]))
