import gzip
import io
import pickle
import struct
import zipfile

import onnxruntime
import pytest

import passlens
from optimizer import limits
from tests.harness import parse

MODEL = "g (float[2] x) => (float[2] y) { y = Relu(x) }"


def field(number, payload):
    return bytes([number << 3 | 2, len(payload)]) + payload


def zipped(*names):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "")
    return file.getvalue()


def refusal(path):
    with pytest.raises(passlens.InputError) as caught:
        passlens.optimize(path)
    return str(caught.value)


DTYPE = field(5, field(1, b"dtype") + field(2, b"\x30\x01"))
GRAPH_DEF = field(1, field(1, b"w") + field(2, b"Const") + DTYPE)
HEADER = b'{"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}'.ljust(0x108)
FILES = [
    ("TFLite", b"\x1c\0\0\0TFL3" + bytes(40)),
    ("TFLite", b"\x08\0\0\0TFL3" + bytes(40)),
    ("GraphDef", GRAPH_DEF),
    ("GraphDef", b'node {\n  name: "x"\n  op: "Placeholder"\n}'),
    ("SavedModel", b"\x08\x01" + field(2, field(1, field(4, b"serve")) + field(2, GRAPH_DEF))),
    ("Keras", b"\x89HDF\r\n\x1a\n" + bytes(40)),
    ("Keras", zipped("metadata.json", "config.json", "model.weights.h5")),
    ("PyTorch checkpoint", zipped("archive/data.pkl", "archive/version")),
    ("TorchScript", zipped("m/data.pkl", "m/constants.pkl")),
    ("is a PyTorch checkpoint", pickle.dumps(0x1950A86A20F9469CFC6C, 2)),
    ("pickle", pickle.dumps({"w": [1.0]})),
    ("safetensors", struct.pack("<Q", len(HEADER)) + HEADER + bytes(4)),
    ("gzip", gzip.compress(b"\x08\x09", mtime=0)),
    ("zip archive", zipped("model.onnx")),
]


@pytest.mark.parametrize(("words", "contents"), FILES, ids=[words for words, _ in FILES])
@pytest.mark.parametrize("name", ["model.onnx", "model.txt"])
def test_a_file_is_named_by_its_contents(tmp_path, name, words, contents):
    (tmp_path / name).write_bytes(contents)
    assert words in refusal(tmp_path / name)


def test_a_file_too_large_for_onnx_is_named_too(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "PROTOBUF_BYTES", 10)
    (tmp_path / "weights").write_bytes(dict(FILES)["safetensors"])
    assert "safetensors" in refusal(tmp_path / "weights")


def test_a_saved_model_folder_is_named(tmp_path):
    (tmp_path / "saved_model.pb").touch()
    assert "--saved-model" in refusal(tmp_path)


def test_what_onnxruntime_saves_in_its_own_format_is_named(tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "m.ort"), 4
    onnxruntime.InferenceSession(parse(MODEL).SerializeToString(), options)
    assert "ORT format" in refusal(tmp_path / "m.ort")


def test_a_cut_onnx_model_is_taken_for_nothing_else(tmp_path):
    model = parse(MODEL)
    model.producer_name = "ORTModule"
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString()[:-9])
    assert "cut short" in refusal(tmp_path / "m.onnx")
