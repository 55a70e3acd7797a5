"""Gives the random operators of two models the same seeds, so that their outputs can be compared."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace

import onnx
from onnx import helper

from optimizer.ir.functions import nodes_in
from optimizer.ir.traits import RANDOM_OPS
from optimizer.runtimes.runtime import Program


def is_random(node: onnx.NodeProto) -> bool:
    may_train = node.op_type == "Dropout" and len(node.input) > 2 and node.input[2] != ""
    return node.domain in ("", "ai.onnx") and (node.op_type in RANDOM_OPS or may_train)


def seeded(program: Program, like: onnx.ModelProto) -> Program:
    """A seeded copy. Each node's seed is that of the node in `like` with its name, or else its position."""
    if not any(_unseeded(program.proto)):
        return program
    names = [node.name for node in _unseeded(like)]
    places = {name: place for place, name in enumerate(names)} if len(set(names)) == len(names) else {}
    proto = deepcopy(program.proto)
    for place, node in enumerate(list(_unseeded(proto))):
        seed = 1 + places.get(node.name, place)
        node.attribute.append(
            helper.make_attribute("seed", seed if node.op_type == "Dropout" else float(seed))
        )
    return replace(program, proto=proto)


def _unseeded(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    nodes = nodes_in(model.graph.node, *(function.node for function in model.functions))
    return (node for node in nodes if is_random(node) and all(each.name != "seed" for each in node.attribute))
