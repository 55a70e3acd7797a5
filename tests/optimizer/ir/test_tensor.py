import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from optimizer.ir import streams
from optimizer.ir.tensor import Tensor


@pytest.mark.parametrize(
    "dtype", [TensorProto.FLOAT, TensorProto.BFLOAT16, TensorProto.BOOL, TensorProto.INT4]
)
@pytest.mark.parametrize("shape", [(), (0, 3), (301, 303)])
def test_chunks_are_the_raw_data_even_of_a_transposed_view(dtype, shape):
    array = np.asarray(np.random.default_rng(0).integers(0, 3, shape)).astype(
        helper.tensor_dtype_to_np_dtype(dtype)
    )
    tensor = Tensor.of(array).transposed(range(len(shape))[::-1])
    assert b"".join(tensor.chunks(1000)) == numpy_helper.from_array(array.T.copy()).raw_data
    assert tensor.digest() == Tensor.of(array.T.copy()).digest()
    assert tensor.raw_bytes == sum(map(len, tensor.chunks()))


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
    assert b"".join(scaled.chunks()) == (array * factors).astype(np.float16).tobytes()
