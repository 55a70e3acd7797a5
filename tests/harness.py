"""Optimize a few lines of ONNX text, and hold the result to the original's outputs."""

from importlib.metadata import version

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper, numpy_helper

import passlens


def is_release(library, release):
    """Whether that release, such as "1.22", of a library is installed."""
    return version(library).startswith(f"{release}.")


def parse(text, opset=18, weights=None):
    """A model from a graph in ONNX text. `weights` maps names to arrays, or to shapes of random floats."""
    header = "" if text.lstrip().startswith("<") else f'<ir_version: 10, opset_import: ["": {opset}]>'
    model = onnx.parser.parse_model(header + text)
    rng = np.random.default_rng(1)
    for name, weight in (weights or {}).items():
        array = weight if isinstance(weight, np.ndarray) else rng.standard_normal(weight).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def skip_what_the_oldest_runtime_lacks(model):
    if any(entry.domain == "" and entry.version > 22 for entry in model.opset_import):
        pytest.skip("onnxruntime 1.22 ends at opset 22")
    for node in model.graph.node:
        if len(node.input) == 1 and any(a.name == "noop_with_empty_axes" and a.i for a in node.attribute):
            pytest.skip("onnxruntime 1.22 cannot run noop_with_empty_axes without axes")


OLDEST_RUNTIME = is_release("onnxruntime", "1.22")


def run(model, feeds):
    if OLDEST_RUNTIME:
        skip_what_the_oldest_runtime_lacks(model)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def random_feeds(model, sizes=None, seed=0):
    """Seeded inputs. A named dimension takes its size from `sizes`, or else a small one of its own."""
    rng = np.random.default_rng(seed)
    sizes = dict(sizes or {})
    weights = {tensor.name for tensor in model.graph.initializer}
    feeds = {}
    for info in model.graph.input:
        if info.name in weights:
            continue
        tensor = info.type.tensor_type
        shape = [
            d.dim_value if d.HasField("dim_value") else sizes.setdefault(d.dim_param, 2 + len(sizes) + seed)
            for d in tensor.shape.dim
        ]
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        drawn = rng.uniform(-2, 2, shape) if dtype.kind == "f" else rng.integers(0, 2, shape)
        feeds[info.name] = np.asarray(drawn, dtype)
    return feeds


def assert_same_outputs(original, model, feeds, io=None, tolerance=1e-5):
    """Errors are relative to the largest finite value of each output. `io` is the report's."""
    io = io or {}
    moved = {
        name: np.transpose(array, io[name]).copy() if name in io else array for name, array in feeds.items()
    }
    for info, want, got in zip(original.graph.output, run(original, feeds), run(model, moved), strict=True):
        want, got = np.asarray(want), np.asarray(got)
        want = want.transpose(io[info.name]) if info.name in io else want
        assert (got.shape, got.dtype) == (want.shape, want.dtype), info.name
        if want.dtype.kind == "f":
            scale = float(np.abs(want[np.isfinite(want)]).max(initial=0))
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale, err_msg=info.name)
        else:
            np.testing.assert_array_equal(got, want, err_msg=info.name)


def optimized(
    model, *, opset=18, weights=None, feeds=None, sizes=None, atol=1e-5, every_step=False, **options
):
    """The result for a model or its text, once it has passed the checker and given the same outputs.

    `sizes` is a list of values for the named dimensions, with one run for each. `opset` is that of the
    text, and `opset_to` the option.
    """
    if isinstance(model, str):
        model = parse(model, opset, weights)
    result = passlens.optimize(model, opset=options.pop("opset_to", None), **options)
    assert not faults(result)
    runs = (
        [feeds] if feeds else [random_feeds(model, each, seed) for seed, each in enumerate(sizes or [{}, {}])]
    )
    last = len(result.steps)
    for k in range(1, last + 1) if every_step else [last]:
        after = result.model_at(k)
        onnx.checker.check_model(after, full_check=True)
        for each in runs:
            assert_same_outputs(model, after, each, result.trace.at(k).io(), atol)
    return result


def seeded(count, *, fires):
    """Makes a test of `check(seed)`, which returns a result. Each rule in `fires` must make a step in one."""

    def make(check):
        def test():
            fired = {step.rule for seed in range(count) for step in check(seed).steps}
            assert set(fires.split()) - fired == set()

        return test

    return make


def faults(result):
    return [remark.reason for remark in result.remarks if remark.kind is passlens.RemarkKind.FAULT]


def ops(result):
    return [node.op_type for node in result.model.graph.node]


def attribute(result, name, op=None):
    """That attribute of the first node that has it."""
    nodes = [node for node in result.model.graph.node if op in (None, node.op_type)]
    return next(helper.get_attribute_value(a) for node in nodes for a in node.attribute if a.name == name)


def reasons(result, rule=None):
    """The text of all remarks, or of those of one rule."""
    return "\n".join(remark.reason for remark in result.remarks if rule in (None, remark.rule))
