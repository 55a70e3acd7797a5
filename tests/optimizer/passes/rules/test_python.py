"""Rules and passes from outside the package. The examples in the manual are run as they stand."""

import re
from pathlib import Path

import numpy as np
import pytest

import passlens
from tests.harness import ops, optimized, reasons
from tests.optimizer.passes.rules.writing import LOG_SOFTMAX, SUBTRACT_NEGATED, only

MANUAL = (Path(__file__).parents[4] / "docs" / "rules.md").read_text(encoding="utf-8")
DIVISION = "g (float[2,3] x) => (float[2,3] y) { y = Div(x, c) }"


@pytest.fixture(scope="module")
def manual():
    names = {}
    for code in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL):
        if "model.onnx" not in code:
            exec(code, names)
    return names


def test_the_rule_file_in_the_manual():
    text = "g (float[3] x) => (int64[1] y) { n = Neg(x) a = Max(n, x) p = Softmax(a) y = ArgMax(p) }"
    rules = re.findall(r"```onnx\n(.*?)```", MANUAL, re.DOTALL)
    assert ops(optimized(text, **only(*rules))) == ["Abs", "ArgMax"]


@pytest.mark.parametrize("name", ["by_reciprocal", "divide_by_constant"])
def test_a_rule_with_a_condition(manual, name):
    options = {"rules": [manual[name]], "passes": ["rules"]}
    result = optimized(DIVISION, weights={"c": np.array(4, np.float32)}, **options)
    assert "Div" not in ops(result)
    assert (result.steps[0].pass_name, result.steps[0].rule) == ("rules", name)
    result = optimized(DIVISION, weights={"c": np.array(0, np.float32)}, **options)
    assert not result.steps
    assert "the divisor" in reasons(result, name)


def test_a_whole_pass(manual):
    passes = {"extra_passes": [manual["my_target"]], "passes": ["my_target"]}
    result = optimized(DIVISION, weights={"c": np.array(4, np.float32)}, **passes)
    assert (ops(result), result.steps[0].pass_name) == (["Mul"], "my_target")


def test_a_condition_sees_the_attributes_and_the_nodes():
    rule = passlens.text_rule(LOG_SOFTMAX, when=lambda m: m.attrs["axis"] == 0 and m.nodes[0].op == "Softmax")
    assert rule.file == __file__
    text = (
        "g (float[2,3] x) => (float[2,3] y) { p = Softmax<axis=0>(x) l = Log(p) q = Softmax(l) y = Log(q) }"
    )
    for _ in range(2):  # a rule keeps nothing of one run for the next
        result = optimized(text, rules=[rule], passes=["rules"])
        assert ops(result) == ["LogSoftmax", "Softmax", "Log"]
        assert reasons(result) == "its condition does not hold"


def test_a_text_rule_works_in_a_pass_of_ones_own():
    mine = passlens.Pass("mine", "", [passlens.text_rule(SUBTRACT_NEGATED)])
    text = "g (float[3] x, float[3] z) => (float[3] y) { n = Neg(z) y = Add(x, n) }"
    assert ops(optimized(text, extra_passes=[mine], passes=["mine"])) == ["Sub"]


def test_text_rule_takes_one_rule():
    with pytest.raises(passlens.InputError, match="one rule, and this has 2"):
        passlens.text_rule(SUBTRACT_NEGATED + LOG_SOFTMAX)
