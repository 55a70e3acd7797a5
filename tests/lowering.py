"""What the tests of the lowering for LiteRT share: short models, and a run in the real interpreter."""

import re
from ast import literal_eval
from importlib.util import find_spec

import numpy as np
import onnx
from onnx import helper, numpy_helper

import passlens
from optimizer.passes.litert.leftovers import leftovers
from tests.harness import faults, optimized, parse, random_feeds, run


def model_of(inputs, body, opset=20, **given):
    """A model with the outputs y, y1 and y2, and its feeds.

    An input in capitals is a random weight, and `given` has the elements of others. `#2` or `#[0.5, 1.0]`
    is a constant in place.
    """
    weights = {}

    def constant(match):
        array = np.array(literal_eval(match[1]))
        weights[name := f"k{len(weights)}"] = array.astype(
            np.float32 if array.dtype.kind == "f" else np.int64
        )
        return name

    body = re.sub(
        r"#(\[[^A-Za-df-z#)]*\]|[-\d.e]+)", constant, body if "=" in body.split("<")[0] else f"y = {body}"
    )
    outputs = ", ".join(f"float[1] {name}" for name in sorted(set(re.findall(r"\by\d?\b", body))))
    model = parse(f"g ({inputs}) => ({outputs}) {{ {body} }}", opset, weights)
    if "com.microsoft" in body:
        model.opset_import.add(domain="com.microsoft", version=1)
    feeds = random_feeds(model)
    feeds |= {
        name: np.reshape(np.array(each, feeds[name].dtype), feeds[name].shape) for name, each in given.items()
    }
    for info in [each for each in model.graph.input if each.name.isupper()]:
        model.graph.initializer.append(numpy_helper.from_array(feeds.pop(info.name), info.name))
        model.graph.input.remove(info)
    for info in model.graph.output:
        info.ClearField("type")
    for info, array in zip(model.graph.output, run(model, feeds), strict=True):
        info.type.CopyFrom(
            helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        )
    return model, feeds


def lowered(model, feeds, tolerance=2e-5, **options):
    """The result, once it gives the same outputs in onnxruntime, and in LiteRT if that is installed."""
    result = optimized(model, feeds=feeds, atol=tolerance, target="litert", **options)
    assert not (left := leftovers(result.trace)), left
    if find_spec("ai_edge_litert"):
        from tests.interpreter import file_of, run_file

        moved = {name: each.transpose(result.io.get(name, range(each.ndim))) for name, each in feeds.items()}
        for outputs in (run_file(file_of(result), moved, xnnpack) for xnnpack in (True, False)):
            for info, want in zip(model.graph.output, run(model, feeds), strict=True):
                want, got = want.transpose(result.io.get(info.name, range(want.ndim))), outputs[info.name]
                assert (got.shape, got.dtype) == (want.shape, want.dtype)
                scale = np.abs(want[np.isfinite(want)]).max(initial=0) if want.dtype.kind == "f" else 0
                np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale)
                assert scale or np.array_equal(got, want, equal_nan=want.dtype.kind == "f")
    return result


def builtins(result):
    return [node.op_type for node in result.trace.graph.sorted_nodes()]


def refusal(model, **options):
    """The first node that stays, and why. The model is still valid."""
    result = passlens.optimize(model, target="litert", **options)
    assert not faults(result)
    onnx.checker.check_model(result.model)
    node, reason = leftovers(result.trace)[0]
    return f"{node.op_type}: {reason}"
