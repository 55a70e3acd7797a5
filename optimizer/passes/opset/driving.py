"""Rewrites the nodes that block a change of opset, and reports those that remain."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator

import onnx

from optimizer.engine.deferring import Work
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.state import RunState
from optimizer.engine.trace import RemarkKind
from optimizer.errors import InputError
from optimizer.ir.graph import Node
from optimizer.ir.schemas import DEQUANTIZE
from optimizer.passes.opset import arguments, operators
from optimizer.passes.opset.conversion import Conversion, change_opset, inline_function
from optimizer.passes.opset.quantizers import keep_dequantize_loadable, spell_out_quantizer, would_not_load
from optimizer.passes.opset.runtime import newest_opset
from optimizer.targets.onnxruntime import LAST_OPSET_FOR_INT8

_REWRITES = [
    operators.drop_unread_node,
    *arguments.RULES,
    inline_function,
    spell_out_quantizer,
    *operators.RULES,
]


# The nodes that blocked the last attempt, each with the cause.
_stuck: RunState[dict[Node, str]] = RunState(lambda _: {})


def needed(rewriter: Rewriter) -> int | None:
    """The opset that the export must have, if it has another."""
    highest = rewriter.target.max_opset
    goal = rewriter.options.opset or (highest if highest and rewriter.opset > highest else None)
    lowest = rewriter.target.min_opset
    if not goal and lowest and rewriter.opset < lowest and rewriter.target.file_format != "onnx":
        goal = lowest  # the lowering knows no older one
    return goal if rewriter.opset not in (0, goal) else None


def _preferred(rewriter: Rewriter) -> int | None:
    """The opset that the target prefers, if the model's is older."""
    target, newest = rewriter.target, onnx.defs.onnx_opset_version()
    goal = min(target.min_opset or 0, target.max_opset or newest, newest)
    if rewriter.options.opset or not 0 < rewriter.opset < goal:
        return None
    goal = min(goal, newest_opset())  # a mere preference is not worth an export that cannot be checked
    dequantized = (node.input(0).dtype for node in rewriter.graph.nodes() if node.op in DEQUANTIZE)
    if rewriter.opset <= LAST_OPSET_FOR_INT8 < goal and onnx.TensorProto.INT8 in dequantized:
        goal = LAST_OPSET_FOR_INT8
    return goal if rewriter.opset < goal else None


def _run(rewriter: Rewriter) -> None:
    if not (goal := needed(rewriter) or _preferred(rewriter)):
        return
    conversion, stuck = Conversion(rewriter, goal), _stuck(rewriter)
    # Retry those first. While one blocks, rewriting the rest is wasted: other passes would undo it.
    for nodes in (list(stuck), rewriter.graph.sorted_nodes()):
        stuck.clear()
        stuck.update(_clear_the_way(conversion, nodes))
        if stuck:
            return
    stuck.update(_keep_loadable(conversion))
    if not stuck:
        rewriter.attempt(change_opset, None, conversion)


def _keep_loadable(conversion: Conversion) -> Iterator[tuple[Node, str]]:
    rewriter, nodes = conversion.rewriter, conversion.rewriter.graph.sorted_nodes()
    for node in nodes:  # grows by the new Dequantizes
        if node.alive and would_not_load(node, conversion):
            if step := rewriter.attempt(keep_dequantize_loadable, node, conversion):
                nodes += step.made
            else:
                yield node, f"onnxruntime's optimizer fails in opset {conversion.goal}"


def _clear_the_way(conversion: Conversion, nodes: Iterable[Node]) -> dict[Node, str]:
    rewriter, queue, stuck = conversion.rewriter, deque(nodes), {}
    rewrites = _REWRITES if needed(rewriter) else []  # a mere preference is worth no extra nodes
    while queue:
        node = queue.popleft()
        if not node.alive or not (objection := conversion.objection(node)):
            continue
        for rule in rewrites:
            if rule.is_for(node.op) and (step := rewriter.attempt(rule, node, conversion)):
                queue.extendleft(reversed(step.made))
                break
        else:
            stuck[node] = objection
    return {node: objection for node, objection in stuck.items() if node.alive}


def _conclude(rewriter: Rewriter) -> None:
    asked, highest = rewriter.options.opset, rewriter.target.max_opset
    if asked and highest and asked > highest:
        rewriter.remark("", f"{rewriter.target} reads no opset above {highest}, such as {asked}", notice=True)
    if rewriter.opset != rewriter.trace.first_opset and rewriter.opset > (newest := newest_opset()):
        lack = f"The installed onnxruntime loads no opset above {newest}"
        rewriter.remark(
            "", f"{lack}, so it cannot run or check this export of {rewriter.opset}.", notice=True
        )
    if not (goal := needed(rewriter) or _preferred(rewriter)):
        return
    remarks = [each for each in rewriter.trace.remarks if each.pass_name == rewriter.pass_name]
    nodes = list(_stuck(rewriter))[:1]
    # Of the rules that were tried, the first is the one written for this operator.
    last = next((each.reason for each in remarks if list(each.nodes) == nodes), "")
    if nodes:
        cause = f"at the {nodes[0].op_type} node '{nodes[0].label}', {_stuck(rewriter)[nodes[0]]}"
        cause += f", and {last}" if last else ""
    else:
        cause = last or "the rule change_opset is skipped"
    skipped = {*rewriter.options.skip_rule, *rewriter.target.skip_rules}
    is_held_back = any(each.kind is RemarkKind.SKIPPED for each in remarks) or any(
        rule.name in skipped for rule in WORK.rules
    )
    if asked and not is_held_back:
        advice = f"choose an opset nearer to the model's {rewriter.opset}"
        raise InputError(f"cannot convert to opset {goal}: {cause}; {advice}")
    wish = "was asked for" if asked else f"{rewriter.target} {'needs' if needed(rewriter) else 'prefers'}"
    reason = f"The model stays at opset {rewriter.opset}, and not the {goal} that {wish}: {cause}."
    rewriter.remark(change_opset.name, reason, *nodes, notice=bool(needed(rewriter)))


WORK = Work([*_REWRITES, keep_dequantize_loadable, change_opset], _run, _conclude)
