import numpy as np
import onnx
import pytest

import passlens
from passlens.cli import main
from tests.harness import ops, parse, random_feeds, run

NET = parse(
    """g (float[N,3,4] x, float[N,3,4] mask) => (float[N,4,3] y, float[N,3,4] z) {
        [first] a = Mul(x, w)  b = Relu(a)  c = Add(b, a)  d = Mul(c, mask)
        y = Transpose<perm=[0,2,1]>(d)  z = Mul(mask, v) }""",
    weights={"w": (3, 4), "v": (4,)},
)


def ports(infos):
    return {i.name: [d.dim_param or d.dim_value for d in i.type.tensor_type.shape.dim] for i in infos}


def cut(model, **options):
    """The export, once it has given what the whole model computes at those tensors."""
    after = passlens.optimize(model, **options).model
    onnx.checker.check_model(after, full_check=True)
    whole = onnx.ModelProto.FromString(model.SerializeToString())
    feeds = random_feeds(model, {"N": 2})
    names = [i.name for i in (*after.graph.input, *after.graph.output) if i.name not in feeds]
    del whole.graph.output[:]
    whole.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    truth = feeds | dict(zip(names, run(whole, feeds), strict=True))
    given = {i.name: truth[i.name] for i in after.graph.input}
    for info, got in zip(after.graph.output, run(after, given), strict=True):
        np.testing.assert_allclose(got, truth[info.name], atol=1e-6)
    return after.graph


def test_cut_to_drops_what_lies_behind_with_its_inputs_and_weights():
    graph = cut(NET, cut_to=["c", "a"])
    assert ports(graph.input) == {"x": ["N", 3, 4]}
    assert list(ports(graph.output).items()) == [("c", ["N", 3, 4]), ("a", ["N", 3, 4])]
    assert [tensor.name for tensor in graph.initializer] == ["w"]


def test_cut_from_makes_inputs():
    graph = cut(NET, cut_from=["c", "mask"])
    assert ports(graph.input) == {"c": ["N", 3, 4], "mask": ["N", 3, 4]}
    assert list(ports(graph.output)) == ["y", "z"]


@pytest.mark.parametrize("pinned", ["x", "a"])
def test_sizes_are_pinned_above_the_cut_or_at_it(pinned):
    graph = cut(NET, cut_from="a", cut_to="c", input_shape={pinned: [2, 3, 4]})
    assert ports([*graph.input, *graph.output]) == {"a": [2, 3, 4], "c": [2, 3, 4]}


def test_a_comma_parts_names_unless_it_is_in_one():
    model = parse("g (float[2] x) => (float[2] y) { a = Neg(x) b = Sin(a) c = Cos(b) y = Abs(c) }")
    assert list(ports(cut(model, cut_to="a, b").output)) == ["a", "b"]
    model.graph.node[2].output[0] = model.graph.node[3].input[0] = "a,b"
    assert list(ports(cut(model, cut_to="a,b").output)) == ["a,b"]


def test_one_output_of_a_split_can_be_cut():
    model = parse("g (float[4] x) => (float[2] y) { a, b = Split<num_outputs=2>(x) y = Sub(a, b) }")
    assert list(ports(cut(model, cut_from=["a", "x"]).input)) == ["a", "x"]


BRANCH = parse("""g (float[2] x, bool c) => (float[2] y) { a = Neg(x) b = Sin(x)
    i = If(c) <then_branch = t () => (float[2] r) { r = Abs(a) },
               else_branch = e () => (float[2] s) { dead = Cos(b) s = Relu(a) }>
    y = Exp(i) }""")


def test_keeps_what_a_body_reads():
    assert list(ports(cut(BRANCH, cut_to="i").input)) == ["x", "c"]


@pytest.mark.parametrize(
    "model, options, message",
    [
        (NET, {"cut_to": "first"}, "is a node; name a tensor, such as its output 'a'"),
        (NET, {"cut_from": "b", "cut_to": "c"}, "the input 'x' open.*add 'a' to --cut-from"),
        (NET, {"cut_from": "c"}, "the input 'mask' open.*add 'mask' to"),
        (NET, {"cut_from": ["a", "d"], "cut_to": "c"}, "no output of the cut needs 'd'"),
        (NET, {"cut_to": [3]}, "takes names of tensors"),
        (BRANCH, {"cut_to": "r"}, "lies in a body of"),
    ],
)
def test_a_cut_that_cannot_be_says_why(model, options, message):
    with pytest.raises(passlens.InputError, match=message):
        passlens.optimize(model, **options)


def test_a_name_that_does_not_exist_gets_the_nearest():
    chain = " ".join(f"layer_{i + 1} = Sin(layer_{i})" for i in range(40))
    model = parse(f"g (float[2] layer_0) => (float[2] layer_40) {{ {chain} }}")
    with pytest.raises(passlens.InputError, match="no tensor 'layer17'; the nearest are layer_17"):
        passlens.optimize(model, cut_to="layer17")


def test_weights_stay_listed_as_inputs_before_ir_version_4():
    text = """<ir_version: 3, opset_import: ["": 8]> g (float[2] x, float[2] w, float[2] v) => (float[2] y)
        { a = Mul(x, w) y = Add(a, v) }"""
    result = passlens.optimize(parse(text, weights={"w": (2,), "v": (2,)}), cut_from="a")
    onnx.checker.check_model(result.model, full_check=True)
    assert ops(result) == ["Add"]
    assert list(ports(result.model.graph.input)) == ["a", "v"]


def test_checks_compare_with_the_same_cut_of_the_original(tmp_path, capsys):
    whole, part = str(tmp_path / "whole.onnx"), str(tmp_path / "part.onnx")
    model = parse(
        "g (float[2,64] x) => (float[2,64] y) { a = MatMul(x, w) b = MatMul(a, v) y = Relu(b) }",
        weights={"w": (64, 64), "v": (64, 64)},
    )
    onnx.save(model, whole, save_as_external_data=True, location="whole.data")
    flags = ["--cut-from", "a", "--cut-to", "b"]
    assert main(["optimize", whole, "-o", part, "--verify", *flags]) == 0
    assert "it takes `a`, and gives `b`" in capsys.readouterr().err
    assert main(["verify", whole, part, *flags]) == 0
    assert main(["verify", whole, part]) == 1


def with_names_of_a_body(inner):
    """The main graph gives `u` to a tensor that comes after the body."""
    return parse(f"""g (float[2] x, bool c) => (float[2] y) {{
        a = If(c) <then_branch = t () => (float[2] r) {inner},
                   else_branch = e () => (float[2] s) {{ s = Neg(x) }}>
        w = Exp(a)  u = Abs(w)  y = Add(u, a) }}""")


@pytest.mark.parametrize("inner", ["{ u = Relu(x) r = Sin(u) }", "<float[2] u = {1,2}> { r = Mul(x, u) }"])
def test_a_name_in_a_body_is_not_the_main_graphs(inner):
    model = with_names_of_a_body(inner)
    assert [node.op_type for node in cut(model, cut_to="a").node] == ["If"]
    assert list(ports(cut(model, cut_from=["u", "x", "c"]).input)) == ["u", "x", "c"]


def behind_a_vendors_operator(value_info=""):
    text = f"""<ir_version: 8, opset_import: ["": 13, "vendor": 1]>
        g (float[1,4] x) => (int64[1,1] y) {value_info}
        {{ d = vendor.Warp(x)  r = Relu(d)  m = MatMul(r, w)  y = ArgMax<axis=1>(m) }}"""
    return parse(text, weights={"w": (4, 3)})


@pytest.mark.parametrize(
    ("value_info", "shape", "rows"),
    [("", {"d": [2, 4]}, 2), ("", "2,4", 2), ("", {"d": [-1, 4]}, 0), ("<float[5,4] d>", None, 5)],
)
def test_a_cut_behind_an_unknown_operator_takes_the_stated_shape(value_info, shape, rows):
    model = behind_a_vendors_operator(value_info)
    after = passlens.optimize(model, cut_from="d", cut_to="m", input_shape=shape).model
    onnx.checker.check_model(after, full_check=True)
    assert ports([*after.graph.input, *after.graph.output]) == {"d": [rows, 4], "m": [rows, 3]}
    d = np.ones((5 if value_info else 2, 4), np.float32)
    weight = onnx.numpy_helper.to_array(model.graph.initializer[0])
    np.testing.assert_allclose(run(after, {"d": d})[0], d @ weight, atol=1e-6)


def test_a_cut_behind_an_unknown_operator_asks_for_the_shape():
    with pytest.raises(passlens.InputError, match="shape of 'd' is unknown; state it with --input-shape"):
        passlens.optimize(behind_a_vendors_operator(), cut_from="d")
