import itertools

import numpy as np
import pytest
from onnx import TensorProto

from optimizer.ir import streams
from optimizer.ir.tensor import Tensor, array_of, numpy_type, proto_of


@pytest.mark.parametrize(
    "dtype", [TensorProto.FLOAT, TensorProto.BFLOAT16, TensorProto.BOOL, TensorProto.INT4]
)
@pytest.mark.parametrize("shape", [(), (0, 3), (301, 303)])
def test_chunks_are_the_raw_data_even_of_a_transposed_view(dtype, shape):
    array = np.asarray(np.random.default_rng(0).integers(0, 3, shape)).astype(numpy_type(dtype))
    tensor = Tensor.of(array).transposed(range(len(shape))[::-1])
    assert b"".join(tensor.chunks(1000)) == proto_of(array.T.copy()).raw_data
    assert tensor.digest() == Tensor.of(array.T.copy()).digest()
    assert tensor.raw_bytes == sum(map(len, tensor.chunks()))


@pytest.mark.parametrize(
    ("dtype", "numbers", "raw"),
    [
        (TensorProto.BFLOAT16, [1, -2, 0.5], "803f00c0003f"),
        (TensorProto.FLOAT8E4M3FN, [1, -2, 0.5], "38c030"),
        (TensorProto.FLOAT8E4M3FNUZ, [1, -2, 0.5], "40c838"),
        (TensorProto.FLOAT8E5M2, [1, -2, 0.5], "3cc038"),
        (TensorProto.FLOAT8E5M2FNUZ, [1, -2, 0.5], "40c43c"),
        (TensorProto.FLOAT4E2M1, [1, -2, 0.5], "c201"),
        (TensorProto.INT4, [1, -2, -8], "e108"),
        (TensorProto.UINT4, [1, 15, 8], "f108"),
    ],
)
def test_types_that_numpy_lacks_keep_their_values_and_bits(dtype, numbers, raw):
    proto = TensorProto(data_type=dtype, dims=[3], raw_data=bytes.fromhex(raw))
    assert array_of(proto).astype(np.float32).tolist() == numbers
    assert proto_of(array_of(proto)) == proto
    moved = Tensor.from_proto(proto).reshaped([1, 3]).transposed([1, 0])
    assert (moved.dtype, b"".join(moved.chunks())) == (dtype, proto.raw_data)


def test_strings_that_join_alike_differ():
    one, other = (Tensor.of(np.array(texts, object)) for texts in (["ab", "c"], ["a", "bc"]))
    assert one.digest() != other.digest()


def test_a_large_result_is_computed_only_when_read():
    reads = []
    tensor = Tensor(TensorProto.FLOAT, (300, 400), lambda: reads.append(1) or np.ones((300, 400), np.float32))
    derived = tensor.transposed([1, 0]).reshaped([400, 3, 100])
    assert derived.is_derived and not reads
    assert derived.numpy().shape == (400, 3, 100)


@pytest.mark.parametrize("perm", list(itertools.permutations(range(4))))
def test_a_huge_weight_is_transposed_without_being_read_whole(perm, monkeypatch):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 30_000)
    monkeypatch.setattr(streams, "CHUNK_BYTES", 3_000)
    array = np.arange(29 * 31 * 37, dtype=np.int32).reshape(29, 1, 31, 37)
    stored = Tensor(TensorProto.INT32, array.shape, pytest.fail, stream=lambda n: streams.pieces(array, n))
    assert b"".join(stored.transposed(perm).chunks(1000)) == array.transpose(perm).tobytes()
    assert stored.transposed(perm).sample() == array.transpose(perm).tobytes()[:4096]


@pytest.mark.parametrize("shape", [(), (300, 1), (200,)])
def test_a_huge_weight_is_scaled_without_being_read_whole(shape, monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 3_000)
    rng = np.random.default_rng(0)
    array, factors = rng.random((300, 200), np.float32), rng.random(shape)
    stored = Tensor(TensorProto.FLOAT, array.shape, pytest.fail, stream=lambda n: streams.pieces(array, n))
    scaled = stored.mapped(np.multiply, factors, dtype=TensorProto.FLOAT16)
    assert b"".join(scaled.chunks()) == (array.astype(np.float64) * factors).astype(np.float16).tobytes()
