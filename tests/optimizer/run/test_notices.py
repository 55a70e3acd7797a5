import onnx
import pytest

import passlens
from optimizer.engine.options import Options
from optimizer.files.loading import load
from optimizer.run.pipeline import Run
from passlens.cli import main
from tests.harness import parse
from viewer.runs.samples import sample_path

POOLS = """g (float[n,3,8,6] x) => (float[n,3,2,1] y) {
    a = Identity(x)  b = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a)
    y = AveragePool<kernel_shape=[2,2], strides=[2,2]>(b) }"""


def notices(result):
    return " ".join(remark.reason for remark in result.remarks if remark.notice)


def test_a_stopped_run_names_exactly_the_ports_that_lack_their_layout():
    whole = passlens.optimize(parse(POOLS), io_layout="nhwc")
    assert set(whole.io) == {"x", "y"} and not notices(whole)
    for step in range(len(whole.steps) + 1):
        result = passlens.optimize(parse(POOLS), io_layout="nhwc", stop_after=step)
        assert {name for name in "xy" if f"`{name}`" in notices(result)} == {"x", "y"} - set(result.io)


def test_a_layout_that_the_model_has_already_is_not_missed():
    assert not notices(passlens.optimize(parse(POOLS), io_layout="nchw", stop_after=0))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"io_layout": "nhwc"}, "NHWC is missing from the input `x`"),
        ({"io_layout": "free"}, "may not have their cheapest layout"),
        ({"layout": "nhwc"}, "still channels-first"),
        ({"max_rank": 3}, "stay above rank 3"),
        ({"input_shape": "x=2,3,8,6"}, "x now takes only [2, 3, 8, 6], where it took [n, 3, 8, 6]"),
    ],
)
def test_a_cancelled_run_says_what_its_model_lacks(options, words):
    checked = Options.from_user(**options)
    run = Run(load(parse(POOLS), checked), checked)
    assert words in notices(run.finish(lambda step: run.cancel()))


def test_a_pin_that_changes_nothing_binds_no_one():
    assert not notices(passlens.optimize(parse(POOLS), input_shape="x=-1,3,8,6"))


def test_the_command_line_says_that_pins_bind_callers(tmp_path, capsys):
    model = sample_path("shape_arithmetic")
    assert main(["optimize", str(model), "-o", str(tmp_path / "m.onnx"), "--input-shape", "2,7,96"]) == 0
    assert "takes only [2, 7, 96]" in "".join(capsys.readouterr())


PAIR = """g (float[n,3,h,6] x, float[n,4] z) => (float[n,3,?,3] y, float[n,4] w) {
    y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)  w = Relu(z) }"""


def test_one_statement_gives_the_shapes_that_the_export_takes(tmp_path, capsys):
    onnx.save(parse(PAIR), path := str(tmp_path / "m.onnx"))
    options = ["--input-shape", "x=2,3,8,6", "--io-layout", "nhwc", "--trust-dim-names"]
    assert main(["optimize", path, "-o", path, *options]) == 0
    printed = "".join(capsys.readouterr())
    assert printed.count("Callers") == 1
    for info in onnx.load(path).graph.input:
        (line,) = (line for line in printed.splitlines() if f"input {info.name} " in line)
        assert f"only {[dim.dim_value for dim in info.type.tensor_type.shape.dim]}" in line
    assert "only [2, 8, 6, 3]" in printed and "shares the name `n`" in line


def test_a_pin_that_does_not_spread_says_how_it_would():
    assert "--input-shape n=2 pins it" in notices(passlens.optimize(parse(PAIR), input_shape="x=2,3,8,6"))
    assert "stays open" not in notices(passlens.optimize(parse(PAIR), input_shape="n=2"))
