"""Half-size weights, and those that the passes may not take for constants."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import passlens
from optimizer.engine.rule import Fidelity
from tests.harness import parse, random_feeds, reasons
from tests.interpreter import converted, loaded, operators

DENSE = "g (float[2,64] x) => (float[2,48] y) { [layer] y = MatMul(x, w) }"


def weight():
    return np.random.default_rng(0).normal(size=(64, 48)).astype(np.float32)


def test_weights_are_halved_in_a_lossy_step_and_xnnpack_still_takes_the_layer():
    model = parse(DENSE, weights={"w": weight()})
    result, data = converted(model, precision="float16", atol=0.02)
    assert len(data) < 0.6 * len(converted(model, atol=1e-4)[1])
    assert (result.steps[-1].rule, result.steps[-1].fidelity) == ("store_weight_as_float16", Fidelity.LOSSY)
    assert [each["op_name"] for each in loaded(data, xnnpack=True)._get_ops_details()][2:] == ["DELEGATE"]


@pytest.mark.parametrize(("factor", "reason"), [(1e5, "beyond 65,504"), (1e-7, "near to zero")])
def test_a_weight_with_a_channel_that_float16_cannot_hold_stays(factor, reason):
    w = weight()
    w[:, 5] *= factor
    result, data = converted(
        parse(DENSE, weights={"w": w}), precision="float16", atol=max(1e-4, factor * 1e-4)
    )
    assert operators(data) == ["FULLY_CONNECTED:float32"]
    assert reason in reasons(result, "store_weight_as_float16")


@pytest.mark.parametrize("name", ["layer", "MatMul", "FULLY_CONNECTED"])
def test_keep_float32_names_a_node_or_an_operator(name):
    model = parse(DENSE, weights={"w": weight()})
    _, data = converted(model, precision="float16", keep_float32=[name], atol=1e-4)
    assert operators(data) == ["FULLY_CONNECTED:float32"]


def test_the_weights_of_a_float16_model_stay_half_size():
    model = parse(DENSE.replace("float", "float16"), weights={"w": weight().astype(np.float16)})
    result, data = converted(model, atol=0.05)
    assert len(data) < 3 * 64 * 48
    assert all(step.fidelity is Fidelity.EXACT for step in result.steps)


@pytest.mark.parametrize("is_input", [False, True])
@pytest.mark.parametrize("op", ["Add", "Conv", "MatMul"])
@pytest.mark.parametrize("named_by", ["annotation", "training"])
def test_a_weight_that_is_named_outside_the_graph_keeps_its_data(named_by, op, is_input):
    shape = (2, 2, 1, 1) if op == "Conv" else (1, 2, 3, 3)
    model = parse(f"g (float[1,2,3,3] x) => (float[1,2,3,3] y) {{ y = {op}(x, w) }}", 20, {"w": shape})
    feeds = random_feeds(model)
    if named_by == "annotation":
        entry = model.graph.quantization_annotation.add(tensor_name="y")
        entry.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="w")
    else:
        model.training_info.add().initialization_binding.add(key="w", value="first")
    if is_input:
        model.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, shape))
    _, data = converted(model, feeds=feeds)
    assert [each["name"] for each in loaded(data, xnnpack=False).get_input_details()] == ["x"]


@pytest.mark.parametrize("inputs", ["", ", float[4] w"])
def test_a_sparse_weight_is_refused(inputs, tmp_path):
    model = parse(f"g (float[4] x{inputs}) => (float[4] y) {{ y = Add(x, w) }}")
    parts = numpy_helper.from_array(np.float32([2, 3]), "w"), numpy_helper.from_array(np.int64([0, 2]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [4]))
    with pytest.raises(passlens.InputError, match="the weight `w` is sparse"):
        passlens.optimize(model, target="litert").save(tmp_path / "out.tflite")
    assert not list(tmp_path.iterdir())
