"""Large weights inside the file go past protobuf, and nothing else may tell."""

import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import passlens
from optimizer.ir import streams, wire
from passlens.cli import main
from tests.harness import assert_same_outputs, ops, parse, random_feeds

N = 160


@pytest.fixture(autouse=True)
def every_file_is_large(monkeypatch):
    monkeypatch.setattr(wire, "LEAST_FILE_BYTES", 0)


def weight(seed, name):
    return numpy_helper.from_array(np.random.default_rng(seed).standard_normal((N, N), np.float32) / 8, name)


@pytest.fixture
def model():
    """With a weight that stays, one that changes, one in a Constant, one in a body and one that is unused."""
    model = parse(f"""
        g (float[2,{N}] x, bool c) => (float[2,{N}] y) {{
            k = Constant<value = float {{0}}>()
            a = MatMul(x, kept)
            t = Transpose(changed)
            b = MatMul(a, t)
            d = MatMul(b, k)
            y = If(c) <then_branch = p () => (float[2,{N}] u) {{ u = MatMul(d, inner) }},
                       else_branch = q () => (float[2,{N}] v) {{ v = Relu(d) }}>
        }}""")
    model.graph.initializer.extend([weight(0, "kept"), weight(1, "changed"), weight(2, "unused")])
    model.graph.initializer[0].doc_string = "stays"
    model.graph.initializer[0].data_location = TensorProto.DEFAULT
    model.graph.node[0].attribute[0].t.CopyFrom(weight(3, "own name"))
    model.graph.node[-1].attribute[0].g.initializer.append(weight(4, "inner"))
    return model


@pytest.fixture
def path(model, tmp_path):
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.mark.parametrize("options", [{}, {"stop_after": 0}, {"cut_to": ["d"]}])
def test_the_export_has_the_bytes_that_protobuf_would_write(model, path, options):
    expected = passlens.optimize(model, **options).model.SerializeToString()
    result = passlens.optimize(path, **options)
    assert len(result.trace.graph.aside) == 5
    result.save(path)
    assert path.read_bytes() == result.model.SerializeToString() == expected


def test_a_result_outlives_a_change_of_its_file(model, path):
    result = passlens.optimize(path)
    path.write_bytes(b"gone")
    assert_same_outputs(model, result.model, random_feeds(model))


def test_the_check_runs_the_original_with_its_weights(path):
    assert main(["optimize", str(path), "-o", str(path), "--verify"]) == 0


def test_diff_compares_an_unused_weight_by_its_elements(model, path, tmp_path):
    assert main(["diff", str(path), str(path)]) == 0
    model.graph.initializer[2].CopyFrom(weight(9, "unused"))
    onnx.save(model, tmp_path / "other.onnx")
    assert main(["diff", str(path), str(tmp_path / "other.onnx")]) == 1


def test_an_attribute_that_is_copied_unread_keeps_its_tensor(model, path):
    odd = onnx.AttributeProto(name="odd", t=weight(5, ""), type=onnx.AttributeProto.TENSORS)
    model.graph.node.add(op_type="Own", domain="own", input=["x"], output=["z"], attribute=[odd])
    model.graph.output.append(helper.make_tensor_value_info("z", TensorProto.FLOAT, [1]))
    model.opset_import.add(domain="own", version=1)
    onnx.save(model, path)
    passlens.optimize(path).save(path)
    assert odd in [each for node in onnx.load(path).graph.node for each in node.attribute]


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_a_file_that_ends_inside_a_weight_is_refused(path, share):
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(passlens.InputError, match="cut short or damaged"):
        passlens.optimize(path)


def test_a_weight_of_the_wrong_length_is_refused(model, path):
    model.graph.initializer[0].raw_data += bytes(4)
    onnx.save(model, path)
    with pytest.raises(passlens.InputError, match="'kept' does not fit"):
        passlens.optimize(path)


def test_the_weights_are_held_once(tmp_path):
    layers = "\n".join(f"h{i + 1} = MatMul(h{i}, w{i})" for i in range(100))
    model = parse(f"g (float[2,{N}] h0) => (float[2,{N}] h100) {{ {layers} }}")
    model.graph.initializer.extend(weight(i, f"w{i}") for i in range(100))
    onnx.save(model, path := tmp_path / "model.onnx")
    optimize = passlens.optimize
    tracemalloc.start()
    try:
        result = optimize(path)
        result.save(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * path.stat().st_size
    assert result.trace.graph.proto.ByteSize() < 0.01 * path.stat().st_size


@pytest.mark.parametrize(("tiny", "left"), [(np.s_[0, 0], ["MatMul"]), (np.s_[:, 0], ["MatMul", "Mul"])])
def test_a_weight_that_is_read_in_blocks_is_judged_as_a_whole(tiny, left, tmp_path, monkeypatch):
    w = np.ones((4 * N, N), np.float16)
    w[tiny] = 1e-4
    model = parse(
        f"g (float16[2,3,{4 * N}] x) => (float16[2,3,{N}] y) {{ m = MatMul(x, w) y = Mul(m, s) }}",
        weights={"w": w, "s": np.linspace(0.25, 0.5, N).astype(np.float16)},
    )
    onnx.save(model, tmp_path / "model.onnx")
    monkeypatch.setattr(streams, "CHUNK_BYTES", 1000)
    assert ops(passlens.optimize(tmp_path / "model.onnx")) == ops(passlens.optimize(model)) == left
