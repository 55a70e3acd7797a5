"""One-operator models for the tests of legalization."""

import re

import numpy as np
import onnx

from tests.harness import parse

X, X4, X5 = "float[2,3,4] x", "float[2,4,4,6] x", "float[2,3,4,5,2] x"
NUMBERS = {"half": 0.5, "one": 1, "two": 2, "three": 3, "five": 5, "minus": -1, "tiny": 1e-42}


def model_of(inputs, body, opset=18, **weights):
    """Its outputs are y and z. A list is a constant of int64, and a tuple the shape of random floats."""
    used = {name: np.array(n, np.float32) for name, n in NUMBERS.items() if re.search(rf"\b{name}\b", body)}
    given = {name: w if isinstance(w, tuple) else np.asarray(w) for name, w in weights.items()}
    body = body if re.search(r"\by\b", body) else f"y = {body}"
    outputs = "y, z" if re.search(r"\bz\b", body) else "y"
    if "GroupNormalization" in body:  # of which onnx 1.18 infers nothing
        outputs = inputs.replace(" x", " y")
    return onnx.shape_inference.infer_shapes(
        parse(f"g ({inputs}) => ({outputs}) {{ {body} }}", opset, used | given)
    )


def refused(result, position=None):
    """The operators that the target refuses, by default at the end."""
    snapshot = result.trace.at(len(result.steps) if position is None else position)
    view = snapshot.view()
    return [node.op for node in snapshot.sorted_nodes() if result.options.back_end.refuses(node, view)]
