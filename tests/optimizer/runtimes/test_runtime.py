"""A runtime returns any tensor, and takes and gives arrays in the original's layout."""

import threading

import numpy as np
import pytest

from optimizer.runtimes.onnx_runtime import OnnxRuntime
from optimizer.runtimes.runtime import CannotRun, Program
from tests.harness import parse

MODEL = parse("g (float[3,2] x) => (float[3,2] y) { h = Neg(x) y = Relu(h) }")
X = np.arange(6, dtype=np.float32).reshape(2, 3) - 3


def test_inner_tensors_and_changed_layouts():
    program = Program("it", MODEL, None, io={"x": [1, 0], "y": [1, 0]}, tensors=["h", "y", "h"])
    with OnnxRuntime() as runtime:
        outputs = runtime.run(program, {"x": X})
        assert runtime.time({"x": X}, 1) > 0
    assert list(outputs) == ["y", "h"] and len(MODEL.graph.output) == 1
    np.testing.assert_array_equal(outputs["y"], np.maximum(-X, 0))
    np.testing.assert_array_equal(outputs["h"], -X.T)


def test_a_cancelled_run_is_no_fault_of_the_model():
    cancel = threading.Event()
    cancel.set()
    with pytest.raises(CannotRun, match="cancelled"), OnnxRuntime(cancel) as runtime:
        try:
            runtime.run(Program("it", MODEL, None), {"x": X.T})
        except CannotRun:
            pytest.fail("inside the block, this would count against the model")
