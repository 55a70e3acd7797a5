import pytest

import passlens
from tests.harness import ops, optimized, parse, reasons

TORCH = """g (float[N,3,H,8] x) => (float[N,4,?,6] y, float[N,4] scores) {
    c = Conv(x, w)
    y = Relu(c)
    p = GlobalAveragePool(y)
    scores = Flatten(p)
}"""
KERAS = """g (float[N,H,8,3] x) => (float[N,?,6,4] y) {
    r = Relu(x)
    t = Transpose<perm=[0,3,1,2]>(r)
    c = Conv(t, w)
    u = Transpose<perm=[0,2,3,1]>(c)
    y = Sigmoid(u)
}"""
GIVEN = {"weights": {"w": (4, 3, 3, 3)}, "sizes": [{"N": 1, "H": 8}, {"N": 2, "H": 5}]}
TO_LAST, TO_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]


def io(result):
    return result.report()["io"]


def declared(info):
    return [dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim]


def test_keeps_the_interface_by_default():
    assert io(optimized(KERAS, layout="nhwc", **GIVEN)) == {}


def test_makes_image_like_inputs_and_outputs_channels_last():
    result = optimized(TORCH, io_layout="nhwc", every_step=True, **GIVEN)
    assert io(result) == {"x": TO_LAST, "y": TO_LAST}
    assert declared(result.model.graph.input[0]) == ["N", "H", 8, 3]
    assert declared(result.model.graph.output[0])[2:] == [6, 4]
    assert not result.model.functions


def test_makes_them_channels_first_in_standard_onnx():
    result = optimized(KERAS, io_layout="nchw", every_step=True, **GIVEN)
    assert io(result) == {"x": TO_FIRST, "y": TO_FIRST}
    assert ops(result) == ["Relu", "Conv", "Sigmoid"]
    assert {node.domain for node in result.model.graph.node} == {""}


@pytest.mark.parametrize(("text", "layout"), [(TORCH, "nchw"), (KERAS, "nhwc")])
def test_leaves_what_has_the_layout_already(text, layout):
    assert io(optimized(text, io_layout=layout, **GIVEN)) == {}


@pytest.mark.parametrize(("text", "layout"), [(TORCH, "nhwc"), (KERAS, "nchw")])
def test_a_second_run_changes_nothing(text, layout):
    once = optimized(text, io_layout=layout, **GIVEN).model
    assert passlens.optimize(once, io_layout=layout).steps == []


def test_pinned_sizes_are_those_of_the_original_layout():
    model = parse(TORCH, weights=GIVEN["weights"])
    result = optimized(model, io_layout="nhwc", input_shape={"x": (2, 3, 5, 8)}, sizes=[{"N": 2, "H": 5}])
    assert declared(result.model.graph.input[0]) == [2, 5, 8, 3]
    assert declared(result.model.graph.output[0]) == [2, 3, 6, 4]


def test_sees_through_the_reshape_that_stands_for_a_one_channel_transpose():
    result = optimized(
        """g (float[1,5,6,1] x) => (float[1,4,3,4] y) <int64[4] k = {1, 1, 5, 6}> {
            r = Reshape(x, k)
            y = Conv(r, w)
        }""",
        weights={"w": (4, 1, 3, 3)},
        io_layout="nchw",
    )
    assert io(result) == {"x": TO_FIRST}
    assert ops(result) == ["Conv"]


def test_swapped_height_and_width_are_no_disagreement():
    result = optimized(
        """g (float[1,3,5,6] x) => (float[1,4,3,4] y, float[1,4,4,3] z) {
            y = Conv(x, w)
            t = Transpose<perm=[0,1,3,2]>(x)
            z = Conv(t, w)
        }""",
        weights=GIVEN["weights"],
        io_layout="nhwc",
    )
    assert io(result)["x"] == TO_LAST


def test_leaves_an_input_that_operators_disagree_on():
    result = optimized(
        """g (float[1,3,3,3] x) => (float[1,4,1,1] y, float[1,4,1,1] z) {
            [direct] y = Conv(x, w)
            t = Transpose<perm=[0,3,1,2]>(x)
            [turned] z = Conv(t, w)
        }""",
        weights=GIVEN["weights"],
        io_layout="nhwc",
    )
    assert "x" not in io(result)
    assert "NCHW to direct and NHWC to turned" in reasons(result, "set_io_layout")


def test_never_goes_by_names_or_sizes():
    text = "g (float[1,3,224,224] image_nchw) => (float[1,3,224,224] y) { y = Relu(image_nchw) }"
    result = optimized(text, io_layout="nhwc")
    assert io(result) == {}
    assert "no operator that it reaches tells" in reasons(result)


def test_leaves_an_input_that_is_also_an_output():
    result = optimized(
        "g (float[1,3,4,4] x) => (float[1,3,4,4] x, float[1,3,1,1] y) { y = GlobalMaxPool(x) }",
        io_layout="nhwc",
    )
    assert io(result) == {"y": TO_LAST}
    assert "lists the name x twice" in reasons(result)


def test_an_output_that_is_read_again_and_one_that_is_handed_through():
    result = optimized(
        """g (float[1,3,4,4] x) => (float[1,3,4,4] same, float[1,3,3,3] y, float[1,3,2,2] z) {
            same = Identity(x)
            y = MaxPool<kernel_shape=[2,2]>(x)
            z = MaxPool<kernel_shape=[2,2]>(y)
        }""",
        layout="nhwc",
        io_layout="nhwc",
        every_step=True,
    )
    assert io(result) == dict.fromkeys(["x", "same", "y", "z"], TO_LAST)
    assert "Transpose" not in ops(result)


def test_knows_the_layout_from_an_operator_that_other_passes_removed():
    result = optimized(
        """g (float[2,4,5,3] x) => (float[2,3] y) {
            t = Transpose<perm=[0,3,1,2]>(x)
            p = GlobalAveragePool(t)
            y = Flatten(p)
        }""",
        io_layout="nchw",
    )
    assert io(result) == {"x": TO_FIRST}


def test_a_tensor_that_is_alike_in_both_layouts_is_not_reported():
    text = "g (float[2,1,4,5] x) => (float[2,1,1,1] y) { y = GlobalMaxPool(x) }"
    assert io(optimized(text, io_layout="nhwc")) == {"x": TO_LAST}


def test_a_sequence_of_tokens_is_not_image_like():
    result = optimized(
        """g (float[2,3,6] x) => (float[2,4,5] y) {
            c = Conv(x, w)
            t = Transpose<perm=[0,2,1]>(c)
            y = LayerNormalization(t, s)
        }""",
        weights={"w": (5, 3, 3), "s": (5,)},
        io_layout="nchw",
    )
    assert io(result) == {}


def test_an_input_whose_default_is_no_constant_keeps_its_layout():
    text = "g (float[1,2,3,4] x, float[1,2,3,4] w) => (float[1,2,3,4] y) { a = Add(x, w)  y = Conv(a, k) }"
    model = parse(text, weights={"w": (1, 2, 3, 4), "k": (2, 2, 1, 1)})
    entry = model.graph.quantization_annotation.add(tensor_name="y")
    entry.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="w")
    assert set(optimized(model, io_layout="nhwc").io) == {"x", "y"}
