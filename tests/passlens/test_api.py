"""The public names, and that the table of options, the flags, the keywords and the manual agree."""

import inspect
import pydoc
import re
import subprocess
import sys
from pathlib import Path

import pytest

import passlens
from optimizer.engine.options import TABLE, Keywords, Options, flag_of
from optimizer.run.pipeline import all_passes
from passlens import _arguments
from tests.harness import parse

ROOT = Path(__file__).parents[2]
FLAGS = {flag_of(name): row for name, row in TABLE.items() if row.metavar is not None}


def python(*words):
    return subprocess.run([sys.executable, *words], cwd=ROOT, capture_output=True, text=True)


def test_every_public_name_is_there():
    assert [getattr(passlens, name).__name__ for name in passlens.__all__] == passlens.__all__
    model = parse("g (float[2] x) => (float[2] y) { t = Identity(x) y = Relu(t) }")
    result = passlens.optimize(model_or_path=model, keep_layout="absent")
    assert {type(step) for step in result.steps} == {passlens.Step}
    assert {type(remark) for remark in result.remarks} == {passlens.Remark}


@pytest.mark.parametrize(("name", "own"), [("optimize", []), ("view", ["port", "browser"])])
def test_the_keywords_are_the_rows(name, own):
    function = getattr(passlens, name)
    assert list(Keywords.__annotations__) == list(TABLE)
    assert list(inspect.signature(function).parameters) == ["model_or_path", *own, *TABLE]
    assert "io_layout: 'str | None' = 'keep'" in pydoc.render_doc(function)


def test_none_and_the_listed_default_change_nothing():
    assert Options.from_user(**dict.fromkeys(TABLE)) == Options()
    assert Options.from_user(**{name: row.default for name, row in TABLE.items()}) == Options()


def test_a_row_needs_only_a_pass_that_exists():
    assert {row.needs for row in TABLE.values()} <= {"", *(each.name for each in all_passes(Options()))}


@pytest.mark.parametrize("command", ["view", "optimize m -o o", "explain m", "bisect m", "verify a b"])
def test_the_flags_are_the_rows(command):
    for flag, row in FLAGS.items():
        words = [flag, "1", flag, "2"] if row.metavar else [flag]
        given = vars(_arguments.parse([*command.split(), *words]))
        expected = ["1", "2"] if row.repeatable else "2" if row.metavar else True
        assert [(flag_of(n), given[n]) for n in TABLE if given.get(n)] == [(flag, expected)]


def test_the_manual_lists_the_rows():
    section = (ROOT / "docs" / "cli.md").read_text(encoding="utf-8").split("## Options")[1].split("##")[0]
    rows = re.findall(r"(?m)^\| (?:`(--[\w-]+)[^`]*`(\*?) )?\| `(\w+)=", section)
    assert sorted(rows) == sorted(
        (flag_of(name) * (row.metavar is not None), "*" * row.repeatable, name) for name, row in TABLE.items()
    )


@pytest.mark.parametrize(
    ("words", "unwanted"),
    [
        (["-c", "import passlens"], "optimizer"),
        (["-m", "passlens", "--help"], "optimizer.engine"),
        (["-m", "passlens", "optimize", "--help"], "numpy"),
    ],
)
def test_importing_and_help_stay_light(words, unwanted):
    done = python("-X", "importtime", *words)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "passlens" in loaded
    assert not loaded & {unwanted, "onnx"}


CALLS = """\
import pathlib, passlens
result = passlens.optimize("m", passes="a,b", skip_step=[3], max_rank=4, input_shape={"x": [1, None]})
passlens.view(port=1, rules=[pathlib.Path("r")], layout=None, tolerance=1e-3, input_shape="x=1")
step: passlens.Step = result.steps[0]
passlens.optimize("m", agressive=True)
passlens.optimize("m", aggressive="yes")
passlens.view("m", max_rank=[4])
remark: passlens.Remark = step
"""


def test_mypy_checks_a_users_call():
    done = python("-m", "mypy", "--config-file=", "--follow-imports=silent", "-c", CALLS)
    assert re.findall(r"(?m)^<string>:(\d+): error", done.stdout) == ["5", "6", "7", "8"], done
