import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import passlens
from optimizer import limits
from passlens import InputError
from tests.harness import assert_same_outputs, is_release, ops, optimized, parse, random_feeds

PAIR = """g (float[2,3] x) => (float[2,3] y) {
    t = Transpose<perm=[1,0]>(x)
    u = Transpose<perm=[1,0]>(t)
    y = Add(u, w)
}"""


def pair(opset=18):
    return parse(PAIR, opset, {"w": (2, 3)})


def refusal(source):
    with pytest.raises(InputError) as caught:
        passlens.optimize(source)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_reads_text_with_a_bom_and_crlf(tmp_path):
    path = tmp_path / "model.onnxtxt"
    path.write_bytes(b"\xef\xbb\xbf" + onnx.printer.to_text(pair()).replace("\n", "\r\n").encode())
    assert ops(passlens.optimize(path)) == ["Add"]


def test_a_message_is_neither_changed_nor_read_later():
    model = pair()
    untouched = model.SerializeToString()
    result = passlens.optimize(model)
    assert model.SerializeToString() == untouched
    model.graph.initializer[0].raw_data = bytes(24)
    model.graph.output[0].name = "other"
    assert_same_outputs(pair(), result.model, random_feeds(model))


@pytest.mark.parametrize(
    ("name", "contents", "words"),
    [
        ("a.onnx", b"", "is empty"),
        ("a.onnx", b"\x89PNG\r\n\x1a\n", "not an ONNX model"),
        ("a.onnx", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.onnx", b"PK\x03\x04\xff\xff", "zip archive"),
        ("a.onnx", b"<ir_version: 9> g", "name it .onnxtxt"),
        ("a.onnxtxt", b"<ir_version: 9>\ng (float[2] x => ", "line 2"),
        ("a.onnxtxt", b"\x08\xff\xfe", "not UTF-8"),
    ],
)
def test_says_what_a_file_is_instead(tmp_path, name, contents, words):
    (tmp_path / name).write_bytes(contents)
    assert words in refusal(tmp_path / name)


def test_refuses_what_is_no_file(tmp_path):
    assert "No such file" in refusal(tmp_path / "absent.onnx")
    assert "not a file" in refusal(tmp_path)
    assert "not bytes" in refusal(b"model")


def test_every_truncation_is_refused(tmp_path):
    whole = pair().SerializeToString()
    for length in range(1, len(whole)):
        (tmp_path / "cut.onnx").write_bytes(whole[:length])
        assert "cut short" in refusal(tmp_path / "cut.onnx")


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("a = Relu(y)  y = Relu(a)", "cycle"),
        ("y = Relu(y)", "cycle"),
        ("y = Relu(nowhere)", "makes the tensor 'nowhere'"),
        ("y = Relu(x)  y = Neg(x)", "'y' is defined twice"),
        ("x = Relu(x)  y = Neg(x)", "'x' is defined twice"),
        ("y = Add(x)", "takes at least 2"),
        ("y = Relu(x, x)", "takes at most 1"),
        ("y, z = Relu(x)", "2 outputs"),
        ('y = Add("", x)', "omits input 0"),
        ("y = Concat(x, x)", "lacks the attribute 'axis'"),
        ("y = Concat<axis=1.0>(x, x)", "type INT for its 'axis'"),
        ("y = Relu<alpha=1.0>(x)", "which Relu lacks"),
        ("y = Transpose<perm=[0,0]>(x)", "no permutation"),
        ("y = Constant()", "exactly one value"),
        (
            "y = If<then_branch=a () => (p) {p = Relu(y)}, else_branch=b () => (q) {q = Neg(x)}>(x)",
            "cycle",
        ),
        (
            "y, z = If<then_branch=a () => (p) {p = Relu(x)}, else_branch=b () => (q) {q = Neg(x)}>(x)",
            "another number of outputs",
        ),
    ],
)
def test_refuses_a_malformed_graph(nodes, words):
    assert words in refusal(parse(f"g (float[2,2] x) => (float[2,2] y) {{ {nodes} }}"))


@pytest.mark.parametrize(
    "fields",
    [
        {"dims": [2, 3], "raw_data": bytes(20)},
        {"dims": [2, 3], "float_data": [1.0]},
        {"dims": [1 << 20, 1 << 20]},
        {"dims": [-2, -3], "raw_data": bytes(24)},
        {"dims": [0, 1 << 62]},
    ],
)
def test_refuses_a_tensor_whose_data_does_not_fit(fields):
    model = pair()
    model.graph.initializer[0].CopyFrom(TensorProto(name="w", data_type=TensorProto.FLOAT, **fields))
    assert "tensor 'w'" in refusal(model)


KNOWN_TYPES = set(range(1, 29)) - {TensorProto.STRING}  # those of onnx 1.24


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("dtype", sorted(KNOWN_TYPES & set(helper.get_all_tensor_dtypes())))
def test_accepts_every_element_type_in_both_encodings(dtype, raw):
    array = np.ones(5, helper.tensor_dtype_to_np_dtype(dtype))
    tensor = numpy_helper.from_array(array, "w") if raw else helper.make_tensor("w", dtype, [5], array)
    model = parse('<ir_version: 10, opset_import: ["": 21, "v": 1]> g () => (float y) { y = v.Op(w) }')
    model.graph.initializer.append(tensor)
    assert list(passlens.optimize(model).model.graph.initializer) == [tensor]


def test_opsets_from_7_to_the_installed_one():
    assert ops(optimized(pair(opset=7))) == ["Add"]
    assert "version_converter" in refusal(pair(opset=6))
    assert "upgrade onnx" in refusal(pair(opset=onnx.defs.onnx_opset_version() + 1))


def test_an_older_opset_is_read_where_its_operators_have_not_changed():
    text = """<ir_version: 3, opset_import: ["": 1]> g (bool[2,3] x) => (bool[2,3] y) {
        t = Transpose(x)  n = Not(t)  y = Transpose(n)
    }"""
    assert ops(optimized(text)) == ["Not"]


def test_without_a_standard_opset_no_operator_is_understood():
    model = pair()
    model.opset_import[0].domain = "ai.onnx.ml"
    assert not passlens.optimize(model).steps


def test_a_name_must_be_utf8_but_a_doc_string_need_not():
    model = pair()
    model.doc_string, model.graph.node[2].name = "AAAA", "BBBB"
    data = model.SerializeToString()
    assert (
        passlens.optimize(onnx.load_from_string(data.replace(b"AAAA", b"caf\xe9"))).model.doc_string == "caf�"
    )
    assert "not UTF-8" in refusal(onnx.load_from_string(data.replace(b"BBBB", b"caf\xe9")))


def test_a_vendors_operator_in_the_standard_domain_is_opaque():
    model = parse("g (float[2] x) => (float[2] y) { a = Gelu(x)  b = Gelu(x)  y = Add(a, b) }", opset=13)
    assert ops(passlens.optimize(model)) == ["Gelu", "Gelu", "Add"]


def calling(*bodies):
    functions = "".join(
        f'<domain: "f", opset_import: ["": 18, "f": 1]> f{i} (x) => (y) {{ {body} }}'
        for i, body in enumerate(bodies)
    )
    head = '<ir_version: 10, opset_import: ["": 18, "f": 1]>'
    return parse(f"{head} g (float[2] x) => (float[2] y) {{ y = f.f0(x) }} {functions}")


def test_limits_on_functions():
    assert "calls itself" in refusal(calling("y = f.f1(x)", "y = f.f0(x)"))
    chain = [f"y = f.f{i + 1}(x)" for i in range(limits.FUNCTION_NESTING)]
    assert "functions nest" in refusal(calling(*chain, "y = Relu(x)"))
    assert ops(passlens.optimize(calling(*chain[:-1], "y = Relu(x)"))) == ["f0"]
    doubling = [f"a = f.f{i + 1}(x)  y = f.f{i + 1}(a)" for i in range(60)]
    assert "nodes, which is the limit" in refusal(calling(*doubling, "y = Relu(x)"))


def nested(depth):
    model = parse("g (bool c, float[2] x) => (float[2] y0) {}")
    graph = model.graph
    for level in range(depth):
        node = graph.node.add(op_type="If", input=["c"], output=[f"y{level}"])
        other, graph = (node.attribute.add(name=n, type=5).g for n in ("else_branch", "then_branch"))
        other.node.add(op_type="Neg", input=["x"], output=[f"n{level}"])
        other.output.add(name=f"n{level}")
        graph.output.add(name=f"y{level + 1}")
    graph.node.add(op_type="Relu", input=["x"], output=[f"y{depth}"])
    return model


def test_limit_on_nested_bodies():
    assert ops(passlens.optimize(nested(limits.BODY_NESTING))) == ["If"]
    assert "bodies nest" in refusal(nested(limits.BODY_NESTING + 1))


@pytest.mark.skipif(is_release("protobuf", "4"), reason="its parser does not tell depth from damage")
def test_bodies_nested_deeper_than_protobuf_reads(tmp_path):
    onnx.save(nested(3 * limits.BODY_NESTING), tmp_path / "deep.onnx")
    assert "bodies nest" in refusal(tmp_path / "deep.onnx")


def test_limit_on_nodes(monkeypatch):
    monkeypatch.setattr(limits, "NODES", 4)
    assert "more than 4 nodes" in refusal(nested(2))
