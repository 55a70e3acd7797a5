import numpy as np
import pytest

import passlens
from optimizer.engine.options import Options
from passlens import InputError
from tests.harness import parse, reasons

MODEL = "g (float[2] x) => (float[2] y) { [act] y = Relu(x) }"


@pytest.mark.parametrize(
    ("name", "spellings", "value"),
    [
        ("passes", ["cleanup, shapes", ["cleanup", "shapes"], ["cleanup,shapes,"]], ("cleanup", "shapes")),
        ("skip_step", ["3,1", [1, 3], ["3", np.int64(1)]], (1, 3)),
        ("stop_after", [0, "0"], 0),
        ("layout", ["NHWC"], "nhwc"),
        ("io_layout", [None], "keep"),
        ("tolerance", ["1e-3", 0.001], 0.001),
        ("rules", ["a,b.rules", ["a,b.rules"]], ("a,b.rules",)),
        ("input_shape", ["x=1,3", ["x=1x3"], "x=[1, 3]", {"x": [1, 3]}, {"x": "1,3"}], {"x": (1, 3)}),
        ("input_shape", ["x:1,3", "x:1x3", "'x':1x3", " x : 1 3 ", "x[1,3]", "x=(1,3,)"], {"x": (1, 3)}),
        ("input_shape", ["in:0:1,3", "'in:0':1x3", '"in:0":1x3', "in:0=1,3"], {"in:0": (1, 3)}),
        ("input_shape", ["1,3", "1x3", "[1, 3]", [1, 3], np.array([1, 3])], {"": (1, 3)}),
        ("input_shape", ["x:1,-1", "x=1x?", {"x": [1, None]}, {"x": (1, -1)}], {"x": (1, -1)}),
        ("input_shape", ["0:1x3,x1:4", "0:1,3 x1:4", "x1=4;0=1,3", "x1:4,0:1,3"], {"0": (1, 3), "x1": (4,)}),
        ("input_shape", ["a::b,c d:2,s:scalar"], {"a::b,c d": (2,), "s": ()}),
        ("input_shape", [["a=b:0=2", "s="]], {"a=b:0": (2,), "s": ()}),
    ],
)
def test_spellings_agree(name, spellings, value):
    for given in spellings:
        assert Options.from_user(**{name: given}) == Options(**{name: value})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"agressive": True}, "no option 'agressive'; the nearest are aggressive"),
        ({"passes": "clean"}, "no pass 'clean'; choose from rules, cleanup, "),
        ({"skip_rule": "drop_identiti"}, "nearest are drop_identity"),
        ({"avoid_ops": "gemm"}, "nearest are Gemm"),
        ({"io_layout": "hwc"}, "choose from keep, free, nchw, nhwc"),
        ({"stop_after": -1}, "from 0 up"),
        ({"skip_step": 0}, "from 1 up"),
        ({"max_rank": True}, "whole number"),
        ({"aggressive": "no"}, "True or False"),
        ({"tolerance": "nan"}, "from 0 up"),
        ({"input_shape": "x:1,n"}, "as in x=1,3"),
        ({"input_shape": "x:1,-2"}, "-1 leaves one dynamic"),
        ({"input_shape": ["2", "x=2"]}, "each needs its input's name"),
        ({"input_shape": {"x": [1.5]}}, "whole sizes"),
        ({"input_shape": ["x=1", "x=2"]}, "two shapes"),
        ({"inputs": "absent.npz"}, "none at 'absent.npz'"),
        ({"rules": [print]}, "@passlens.rule"),
        ({"extra_passes": passlens.Pass("cleanup", "")}, "share a name"),
        ({"extra_passes": passlens.Pass("legalize", "")}, "share a name, 'legalize'; give yours one that"),
        ({"extra_passes": [passlens.Pass("mine", "")] * 2}, "share a name, 'mine'"),
    ],
)
def test_a_mistake_gets_one_line(options, words):
    with pytest.raises(InputError, match=words):
        passlens.optimize(parse(MODEL), **options)


def test_keep_layout_that_names_nothing_gets_a_notice():
    assert reasons(passlens.optimize(parse(MODEL), keep_layout="Relu,act,Softmx")).count("--keep-layout") == 1


def test_an_option_whose_pass_is_off_gets_a_notice():
    assert "--layout needs the pass layout" in reasons(
        passlens.optimize(parse(MODEL), layout="nhwc", passes="cleanup")
    )
