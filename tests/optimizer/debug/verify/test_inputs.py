"""What the check says when it gets no inputs."""

import io
import math

import numpy as np

from optimizer.analysis.samples import sampler
from optimizer.analysis.samples.feeds import read_npz
from optimizer.analysis.samples.ports import Port
from optimizer.analysis.samples.sizes import Sizes
from optimizer.debug.verify.comparison import verify_files
from optimizer.engine.options import Options
from optimizer.errors import InputError
from tests.harness import parse


def test_a_search_that_ran_out_of_time_does_not_blame_the_model(monkeypatch):
    model = parse("g (float[N] x) => (float[8,8] y) <int64[2] k = {8,8}> { y = Reshape(x, k) }")
    assert verify_files(model, model, Options()).status == 0
    monkeypatch.setattr(sampler, "_SEARCH_SECONDS", 0)
    found = verify_files(model, model, Options())
    assert found.status == 2
    assert "ran out of time" in found.reason and "--input-shape x=N" in found.reason
    assert "accepts none" not in found.reason


def test_many_open_axes_do_not_multiply_to_gigabytes():
    sizes = Sizes([Port("x", 1, tuple("ABCDE"))], {"x": {}})
    first = sizes.first_choices()[0]
    assert max(math.prod(each["x"]) for each in (first, *sizes.second_choices(first))) < 1e8
    huge = Sizes([Port("x", 1, ("N", 1 << 28))], {"x": {}})
    assert huge.first_choices() == [{"x": (1, 1 << 28)}]


def test_damage_anywhere_in_a_compressed_file_gets_one_line():
    np.savez_compressed(file := io.BytesIO(), x=np.arange(40.0))
    whole, refused = file.getvalue(), 0
    for place in range(len(whole)):
        damaged = whole[:place] + bytes([whole[place] ^ 0x5D]) + whole[place + 1 :]
        try:
            read_npz(io.BytesIO(damaged))
        except InputError:
            refused += 1
    assert refused > len(whole) / 2
