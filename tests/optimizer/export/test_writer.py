import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import passlens
from tests.harness import assert_same_outputs, ops, optimized, parse, random_feeds

PAIR = """g (float[n,3] x) => (float[n,3] y) {
    t = Transpose<perm=[1,0]>(x)
    u = Transpose<perm=[1,0]>(t)
    [kept] y = Mul(u, w)
}"""


def test_metadata_survives():
    model = parse(PAIR, weights={"w": (3,)})
    model.producer_name, model.model_version, model.domain = "tool", 7, "org.example"
    graph = model.graph
    for part in (model, graph, graph.node[2], graph.input[0], graph.output[0], graph.initializer[0]):
        part.doc_string = "about"
        part.metadata_props.add(key="k", value="v")
    expected = onnx.load_from_string(model.SerializeToString())
    del expected.graph.node[:2]
    expected.graph.node[0].input[0] = "x"
    expected.graph.node[0].ClearField("domain")
    assert optimized(model).model == expected


def test_ir_3_lists_its_weights_as_inputs():
    model = parse(
        """<ir_version: 3, opset_import: ["": 8]> g (float[3,2] x, float[2,3] w) => (float[3,2] y) {
            t = Transpose(w)
            y = Add(x, t)
        }""",
        weights={"w": (2, 3)},
    )
    result = optimized(model)
    assert ops(result) == ["Add"]
    assert result.model.ir_version == 3
    assert [i.name for i in result.model.graph.input] == ["x", result.model.graph.initializer[0].name]


def test_a_sparse_initializer_stays_sparse():
    model = parse(PAIR)
    values = numpy_helper.from_array(np.array([2.0], np.float32), "w")
    model.graph.sparse_initializer.append(
        helper.make_sparse_tensor(values, numpy_helper.from_array(np.array([1])), [3])
    )
    result = passlens.optimize(model)
    assert ops(result) == ["Mul"]
    assert result.model.graph.sparse_initializer == model.graph.sparse_initializer
    assert_same_outputs(model, result.model, random_feeds(model))


def trained(reads):
    model = parse(
        "g (float[2] x) => (float[2] y) { n = Neg(w)  y = Add(x, n) }", weights={"w": (2,), "rate": (2,)}
    )
    algorithm = onnx.parser.parse_graph(f"step () => (float[2] next) {{ next = Mul({reads}, rate) }}")
    model.training_info.append(helper.make_training_info(algorithm, [("w", "next")], None, None))
    return model


def test_weights_that_training_changes_are_no_constants():
    model = trained("y")
    after = optimized(model).model
    assert after.training_info == model.training_info
    assert after.graph.initializer == model.graph.initializer


def test_training_may_not_read_an_inner_tensor():
    with pytest.raises(passlens.InputError, match="inner tensor 'n'"):
        passlens.optimize(trained("n"))


def test_annotations_follow_their_tensors():
    model = parse(PAIR, weights={"w": (3,), "scale": np.array(0.5, np.float32)})
    for name in "ty":
        entry = model.graph.quantization_annotation.add(tensor_name=name)
        entry.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="scale")
    graph = optimized(model).model.graph
    assert [entry.tensor_name for entry in graph.quantization_annotation] == ["y"]
    assert "scale" in [tensor.name for tensor in graph.initializer]


@pytest.mark.parametrize(
    "outputs", ["float[2] y, float[2] y", "float[2] x, float[2] y", "float[2] w, float[2] y"]
)
def test_odd_outputs_keep_their_names(outputs):
    model = parse(f"g (float[2] x) => ({outputs}) {{ a = Add(x, w)  y = Identity(a) }}", weights={"w": (2,)})
    assert optimized(model, every_step=True).model.graph.output == model.graph.output


def test_branches_may_reuse_a_name_and_return_a_weight():
    optimized(
        """g (bool c, float[2] x) => (float[2] y, float[2] z) {
            y, z = If<
                then_branch = a () => (float[2] t, float[2] k) <float[2] k = {1, 2}> { t = Add(x, k) },
                else_branch = b () => (float[2] t, float[2] k) <float[2] k = {1, 2}> { t = Mul(x, k) }
            >(c)
        }""",
        every_step=True,
    )


def test_a_foreign_operator_keeps_its_declared_type_and_attributes():
    model = parse("""<ir_version: 10, opset_import: ["": 18, "v": 3]>
        g (float[2] x) => (float[2] y) <float[2] a> {
            i = Identity(x)
            a = v.Op<f=1.5, s="text", fs=[1.0, 2.0], t=int64[1] {3}>(i)
            y = Relu(a)
        }""")
    model.graph.node[1].attribute.add(name="blob", type=onnx.AttributeProto.STRING, s=b"\xff")
    model.graph.node[1].attribute.add(name="none", type=onnx.AttributeProto.FLOATS)
    after = passlens.optimize(model).model
    assert after.graph.node[0].attribute == model.graph.node[1].attribute
    assert after.graph.value_info[0].type.tensor_type.elem_type == TensorProto.FLOAT
    assert after.opset_import == model.opset_import


@pytest.mark.parametrize(("declared", "written"), [("1,6", [2, 3]), ("6", [2, 3]), ("n,6", ["n", 3])])
def test_a_false_output_shape_is_corrected(declared, written):
    result = optimized(f"""g (float[2,3] x) => (float[{declared}] y)
    <int64[1] z = {{0}}, int64[1] m = {{-1}}> {{
        s = Shape(x)  a = Gather(s, z)  b = Abs(a)  c = Concat<axis=0>(b, m)  y = Reshape(x, c)
    }}""")
    dims = result.model.graph.output[0].type.tensor_type.shape.dim
    assert [dim.dim_param or dim.dim_value for dim in dims] == written


def test_a_changed_weight_loses_its_annotation():
    model = parse(
        "g (float[2,3] x) => (float[2,3] y) { m = MatMul(x, w)  y = Mul(m, k) }",
        weights={"w": (3, 3), "k": (3,), "scale": ()},
    )
    for name in "wmy":
        entry = model.graph.quantization_annotation.add(tensor_name=name)
        entry.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="scale")
    result = optimized(model)
    assert ops(result) == ["MatMul"]
    assert [entry.tensor_name for entry in result.model.graph.quantization_annotation] == ["y"]


def test_devices_stay_only_on_nodes_that_do_the_same_and_attributes_keep_their_notes():
    model = parse("""g (float[2,3] x) => (float[2,3] y, float[2,3] z) {
        t = Transpose<perm=[1,0]>(x)  s = Softmax<axis=0>(t)  y = Transpose<perm=[1,0]>(s)
        i = Identity(x)  z = Elu<alpha=2.0>(i)
    }""")
    model.ir_version = 11
    model.configuration.add(name="two", num_devices=2)
    for node in model.graph.node[1::3]:
        node.attribute[0].doc_string = "why"
        node.device_configurations.add(configuration_id="two").sharding_spec.add(tensor_name=node.input[0])
    softmax, elu = passlens.optimize(model).model.graph.node
    assert not softmax.device_configurations
    assert elu.device_configurations[0].sharding_spec[0].tensor_name == elu.input[0] == "x"
    assert softmax.attribute[0].doc_string == elu.attribute[0].doc_string == "why"


@pytest.mark.parametrize("imports", ['"": 11, "": 13', '"": 13, "ai.onnx": 11', '"ai.onnx": 1, "": 13'])
def test_the_last_import_of_the_default_domain_binds(imports):
    result = optimized(f"""<ir_version: 8, opset_import: [{imports}]>
    g (float[2,2,2] x) => (float[2,2,2] y) {{
        t = Transpose<perm=[0,2,1]>(x)  s = Softmax(t)  y = Transpose<perm=[0,2,1]>(s)
    }}""")
    assert [(o.domain, o.version) for o in result.model.opset_import] == [("", int(imports[-2:]))]


def test_a_model_may_have_no_outputs():
    model = parse("g (float[2] x) => () { y = Relu(x) }")
    after = passlens.optimize(model).model
    onnx.checker.check_model(after, full_check=True)
    assert [node.op_type for node in after.graph.node] == ["Relu"]
