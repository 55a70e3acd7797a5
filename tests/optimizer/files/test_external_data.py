import errno
import os
import shutil
import signal
import subprocess
import sys
import tracemalloc
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import passlens
from optimizer import limits
from optimizer.debug.verify.comparison import verify_result
from optimizer.files import atomic, saving
from optimizer.files.bundle import unpack
from optimizer.ir.tensor import array_of, numpy_type, proto_of
from passlens import InputError
from passlens.cli import main
from tests.harness import assert_same_outputs, ops, parse, random_feeds

LAYERS = """g (float[2,200] x) => (float[2,200] y) {
    t = Transpose<perm=[1,0]>(a)
    h = MatMul(x, t)
    r = Relu(h)
    y = MatMul(r, b)
}"""


def layers():
    return parse(LAYERS, weights={"a": (300, 200), "b": (300, 200)})


def assert_is_layers(model):
    model = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
    assert_same_outputs(layers(), model, random_feeds(model))


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "in" / "model.onnx"
    path.parent.mkdir()
    onnx.save(layers(), path, save_as_external_data=True, location="weights")
    return path


def relocate(path, **entries):
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        for entry in tensor.external_data:
            entry.value = entries.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_goes_in_and_out_whole(source, tmp_path):
    result = passlens.optimize(source)
    model, data = result.save(tmp_path / "out.onnx")
    assert "Transpose" not in ops(result)
    assert_is_layers(result.model)
    shutil.rmtree(source.parent)
    assert sorted(tmp_path.iterdir()) == [model, data]
    assert model.stat().st_size < 2000
    onnx.checker.check_model(model, full_check=True)
    assert_is_layers(model)


def test_a_file_per_tensor_and_packed_types(tmp_path):
    names = [f"w{i}" for i in range(50)]
    node = f"y = v.Op({','.join(names)})"
    model = parse(f'<ir_version: 10, opset_import: ["": 21, "v": 1]> g () => (float y) {{ {node} }}')
    int4 = numpy_type(TensorProto.INT4)
    arrays = np.random.default_rng(0).integers(-8, 8, (50, 2049)).astype(int4)
    model.graph.initializer.extend(map(proto_of, arrays, names))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    result = passlens.optimize(tmp_path / "m.onnx")
    (node,) = result.trace.graph.nodes()
    assert np.array_equal([value.numpy() for value in node.inputs], arrays)
    saved = onnx.load(result.save(tmp_path / "out.onnx")[0])
    assert np.array_equal([array_of(t) for t in saved.graph.initializer], arrays)


def test_data_in_constants_and_functions(tmp_path):
    model = parse("""<ir_version: 10, opset_import: ["": 18, "f": 1]>
        g (float[2] x) => (float[2] y)
        { k = Constant<value=float[2] {0, 0}>()  a = Add(x, k)  y = f.Scale(a) }
        <domain: "f", opset_import: ["": 18]>
        Scale (x) => (y) { k = Constant<value=float[2] {0, 0}>()  y = Mul(x, k) }""")
    for node in (model.graph.node[0], model.functions[0].node[0]):
        node.attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(np.array([2, 3], np.float32)))
    whole = onnx.load_from_string(model.SerializeToString())
    onnx.save(
        model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0, convert_attribute=True
    )
    for k in (0, 1):
        assert_same_outputs(whole, passlens.optimize(tmp_path / "m.onnx").model_at(k), random_feeds(whole))


def test_untouched_weights_are_streamed(tmp_path):
    size = 64 << 20
    with open(tmp_path / "zeros", "wb") as file:
        file.truncate(size)
    model = parse("g (float[1,4096] x) => (float[1,4096] y) { i = Identity(x)  y = MatMul(i, w) }")
    weight = model.graph.initializer.add(name="w", data_type=1, dims=[4096, 4096], data_location=1)
    weight.external_data.add(key="location", value="zeros")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    tracemalloc.start()
    _, data = passlens.optimize(tmp_path / "m.onnx").save(tmp_path / "out.onnx")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert data.stat().st_size == size
    assert peak < size / 2


def test_a_model_too_large_for_one_file_goes_external(tmp_path, monkeypatch):
    assert len(passlens.optimize(layers()).save(tmp_path / "small.onnx")) == 1
    monkeypatch.setattr(limits, "PROTOBUF_BYTES", saving._ROOM_FOR_NODES + 400_000)
    model, _ = passlens.optimize(layers()).save(tmp_path / "large.onnx")
    assert_is_layers(model)


@pytest.mark.parametrize("location", ["../secret", "sub/../../secret", "link", "absolute"])
def test_reads_nothing_outside_the_models_folder(source, tmp_path, location):
    shutil.copy(source.with_name("weights"), tmp_path / "secret")
    source.with_name("link").symlink_to(tmp_path / "secret")
    relocate(source, location=str(tmp_path / "secret") if location == "absolute" else location)
    with pytest.raises(InputError, match="outside the model's folder"):
        passlens.optimize(source)


def cached(source, subfolder=""):
    """The model as the Hugging Face cache holds it."""
    repository = source.parent.parent / "models--a--b"
    folder = repository / "snapshots" / "1f2e" / subfolder
    folder.mkdir(parents=True)
    (repository / "blobs").mkdir()
    for name, blob in ((source.name, "aa11"), ("weights", "bb22")):
        real = source.with_name(name).rename(repository / "blobs" / blob)
        (folder / name).symlink_to(os.path.relpath(real, folder))
    return folder / source.name


@pytest.mark.parametrize("subfolder", ["", "onnx"])
def test_opens_and_checks_a_model_in_the_hugging_face_cache(source, tmp_path, subfolder):
    result = passlens.optimize(cached(source, subfolder))
    assert verify_result(result).status == 0
    assert_is_layers(result.save(tmp_path / "out.onnx")[0])


@pytest.mark.parametrize("change", ["other blobs", "blob is a link", "model is a copy", "no link"])
def test_follows_no_other_link_from_the_cache(source, tmp_path, change):
    model = cached(source)
    link = model.with_name("weights")
    (tmp_path / "blobs").mkdir()
    elsewhere = shutil.copy(link, tmp_path / "blobs" / "bb22")
    if change == "model is a copy":
        model.resolve().replace(model)
    elif change == "no link":
        relocate(model, location="../../blobs/bb22")
    else:
        moved = link if change == "other blobs" else link.resolve()
        moved.unlink()
        moved.symlink_to(elsewhere)
    with pytest.raises(InputError, match="outside the model's folder"):
        passlens.optimize(model)


def test_a_model_without_a_folder_can_name_no_file(source, monkeypatch):
    monkeypatch.chdir(source.parent)
    with pytest.raises(InputError, match="pass the model's path"):
        passlens.optimize(onnx.load(source, load_external_data=False))


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ({"location": "absent"}, "'absent' is missing"),
        ({"location": "."}, "is missing"),
        ({"offset": "400000"}, "cut short"),
        ({"offset": "-1"}, "as an offset"),
        ({"length": "7"}, "does not fit"),
    ],
)
def test_refuses_data_that_is_not_there(source, entries, words):
    relocate(source, **entries)
    with pytest.raises(InputError, match=words):
        passlens.optimize(source)


def test_notices_data_that_changed_under_it(source, tmp_path):
    result = passlens.optimize(source)
    source.with_name("weights").write_bytes(b"gone")
    with pytest.raises(InputError, match="has changed"):
        result.save(tmp_path / "out.onnx")
    assert os.listdir(tmp_path) == ["in"]


def test_writing_over_the_input_leaves_one_data_file_of_ours(source):
    passlens.optimize(source, stop_after=0).save(source)
    result = passlens.optimize(source)
    _, data = result.save(source)
    assert sorted(contents(source.parent)) == ["model.onnx", data.name, "weights"]
    assert_is_layers(source)
    assert_is_layers(result.model_at(0))
    assert result.save(source) == [source, data]
    assert_is_layers(source)


def test_data_that_a_copy_of_the_old_model_needs_stays(source):
    passlens.optimize(source, stop_after=0).save(source)
    backup = shutil.copy(source, source.with_name("model.bak"))
    passlens.optimize(source).save(source)
    assert_is_layers(backup)


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize(("call", "survived"), [("fsync", 0), ("fsync", 1), ("replace", 0), ("replace", 1)])
def test_a_fault_at_any_point_changes_nothing(source, monkeypatch, fault, call, survived):
    result, before = passlens.optimize(source), contents(source.parent)
    real, calls = getattr(os, call), []

    def failing(*arguments):
        if len(calls) == survived:
            raise fault
        calls.append(real(*arguments))

    monkeypatch.setattr(os, call, failing)
    with pytest.raises(InputError if isinstance(fault, OSError) else KeyboardInterrupt):
        result.save(source)
    assert contents(source.parent) == before


def test_a_kill_between_the_two_renames_leaves_the_old_model(source):
    passlens.optimize(source, stop_after=0).save(source)
    before = source.read_bytes()
    script = (
        "import os, sys, passlens\n"
        "rename = os.replace\n"
        "os.replace = lambda *names: (rename(*names), os.kill(os.getpid(), 9))\n"
        "passlens.optimize(sys.argv[1]).save(sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", script, source]).returncode == -signal.SIGKILL
    assert source.read_bytes() == before
    assert_is_layers(source)
    (draft,) = source.parent.glob(f"*{atomic.DRAFT_SUFFIX}")
    os.utime(draft, (0, 0))
    passlens.optimize(source).save(source)
    assert not draft.exists()


def test_a_zip_goes_out_and_in(source, tmp_path):
    passlens.optimize(source).save_zip(tmp_path / "out.zip", "net.onnx")
    model = unpack(tmp_path / "out.zip", tmp_path / "unpacked")
    assert sorted(contents(model.parent)) == ["net.onnx", "net.onnx.data"]
    assert_is_layers(model)


def test_a_zip_unpacks_only_into_its_folder(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../../model.onnx", b"12345")
    assert unpack(tmp_path / "a.zip", tmp_path / "a" / "b") == tmp_path / "a" / "b" / "model.onnx"
    with pytest.raises(InputError, match="too much"):
        unpack(tmp_path / "a.zip", tmp_path / "c", most_bytes=4)
    with pytest.raises(InputError, match="cannot unpack"):
        unpack(tmp_path / "a" / "b" / "model.onnx", tmp_path / "c")


def test_the_summary_names_the_data_file_that_went(source, capsys):
    _, old = passlens.optimize(source, stop_after=0).save(source)
    assert main(["optimize", str(source), "-o", str(source)]) == 0
    assert not old.exists()
    assert f"Removed {old}" in capsys.readouterr().out
    assert main(["optimize", str(source), "-o", str(source)]) == 0
    assert "Removed" not in capsys.readouterr().out
