"""Target files: what they can say, and what is said of a mistake."""

import re
from pathlib import Path

import numpy as np
import pytest

import passlens
from optimizer.engine.options import Options
from optimizer.targets import BUILT_IN
from optimizer.targets.conditions import Conditions
from optimizer.targets.target import Target
from tests.harness import ops, optimized, reasons
from tests.optimizer.passes.legalize.cases import X, model_of, refused

MANUAL = (Path(__file__).parents[3] / "docs" / "targets.md").read_text(encoding="utf-8")
GELU = "a = Div(x, root) e = Erf(a) b = Add(e, one) c = Mul(x, b) y = Mul(c, half)"


@pytest.fixture
def npu(tmp_path):
    def write(text):
        (tmp_path / "npu.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "npu.toml"

    return write


def objections(target, model):
    result = passlens.optimize(model, target=target, stop_after=0)
    snapshot = result.trace.at(0)
    found = (result.options.back_end.refuses(n, snapshot.view()) for n in snapshot.sorted_nodes())
    return [each for each in found if each]


@pytest.mark.parametrize(
    ("text", "body", "objection"),
    [
        ("takes = 'Relu'", "Tanh(x)", "npu.toml has no Tanh"),
        ("takes = 'Relu'\n[ops.Tanh]", "Tanh(x)", None),
        ("lacks = ['Relu']", "Tanh(x)", None),
        ("base = 'qnn'\ntakes = 'Erf'", "a = Erf(x) y = Acosh(a)", "npu.toml has no Acosh"),
        ("base = 'qnn'\nlacks = 'Relu'", "Relu(x)", "npu.toml has no Relu"),
        ("base = 'qnn'\nops.Tanh.max_rank = 2", "Tanh(x)", "it has rank 3, and Tanh is taken up to rank 2"),
        ("[ops.'Relu, Tanh']\nmin_rank = 4", "Tanh(x)", "it has rank 3, and Tanh is taken from rank 4 up"),
        ("types = 'float16'", "Tanh(x)", "Tanh is not taken for float32"),
        ("ops.Cast.output_types = 'bool'", "Cast<to=7>(x)", "Cast is not taken where it makes int64"),
        ("ops.Pow.constant = 'Y'", "Pow(x, x)", "its `Y` is not constant"),
        ("ops.Pow.only.Y = [2, 0.5]", "a = Pow(x, half) y = Pow(a, three)", "Pow is not taken with `Y` = 3"),
        ("ops.LeakyRelu.only.alpha = 0.1", "LeakyRelu<alpha=0.1>(x)", None),
        ("ops.Softmax.never.axis = -1", "Softmax(x)", "Softmax is not taken with `axis` = -1"),
        ("ops.Clip.absent = 'max'", 'Clip(x, "", one)', "it has `max`, and Clip is taken only without"),
        ("base = 'qnn'", 'Einsum<equation="bqd, bkd -> bqk">(x, x)', None),
        (
            "base = 'qnn'",
            'Einsum<equation="bqd,bqd->bqd">(x, x)',
            "`bqd,bqd->bqd` is no plain matrix product",
        ),
        ("ops.Erf.only_in = 'gelu'", GELU, None),
        ("ops.Erf.only_in = 'gelu'", GELU.replace("half", "two"), "Erf is taken only inside a Gelu"),
    ],
)
def test_conditions(npu, text, body, objection):
    model = model_of(X, body, root=np.float32(2**0.5))
    found = objections(npu(text), model)
    assert [each[: len(objection or "")] for each in found] == ([objection] if objection else [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("max_rank = ", "this is not TOML"),
        ("max_rank = 4".encode("utf-16"), "the file is not UTF-8"),
        ("max_rnk = 4", "there is no key 'max_rnk'"),
        ("max_rank = '4'", "max_rank: it takes a whole number from 1 up, not '4'"),
        ("fixed_sizes = 'yes'", "fixed_sizes: it takes true or false"),
        ("base = 'qn'", "base: there is no built-in target 'qn'; choose from"),
        ("takes = ['conv']", "takes: there is no operator 'conv'; the nearest are Conv"),
        ("takes = 'Conv'\nlacks = 'Conv'", "lacks: Conv is also in takes"),
        ("skip_rules = ['nothing']", "skip_rules: there is no rule 'nothing'"),
        ("ops = ['Conv']", "ops: it takes a table"),
        ("[ops.Conv]\ntypes = 'fp16'", "[ops.Conv]: types: there is no type 'fp16'"),
        ("[ops.Conv]\nonly.stride = 1", "[ops.Conv]: only: there is no attribute, input or output 'stride'"),
        ("[ops.Conv]\nonly.group = []", "[ops.Conv]: only: it takes numbers or texts for group"),
        ("[ops.Conv]\nunless = 'big'", "[ops.Conv]: unless: there is no condition 'big'"),
        ("[ops.Conv]\nfixed_sizes = true", "[ops.Conv]: fixed_sizes is about the whole target; move it"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_cause(npu, text, message):
    path = npu(text)
    with pytest.raises(passlens.InputError, match=re.escape(f"{path}: {message}")):
        passlens.optimize(model_of(X, "Relu(x)"), target=path)


@pytest.mark.parametrize(
    ("given", "message"),
    [("qn", "there is no target 'qn'"), ("no.toml", "cannot read"), (3, "takes the name")],
)
def test_what_is_no_target(given, message):
    with pytest.raises(passlens.InputError, match=message):
        Options.from_user(target=given)


def test_a_file_is_read_once_and_may_come_from_windows(npu):
    options = Options.from_user(target=npu(b"\xef\xbb\xbfbase = 'QNN'\r\nmax_rank = 3\r\n"))
    npu("max_rank = 2")
    assert Options.from_user(target=options.target).back_end.max_rank == 3


def test_options_amend_the_target(npu):
    target = npu("max_rank = 5\navoid_ops = 'Gemm'\nkeep_layout = 'Relu'")
    amended = Options.from_user(target=target, max_rank=4, avoid_ops="Pow", keep_layout="Tanh").back_end
    assert (amended.max_rank, amended.avoid_ops, amended.keep_layout) == (
        4,
        ("Gemm", "Pow"),
        ("Relu", "Tanh"),
    )


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_built_in_ones_run(name):
    assert ops(optimized(model_of(X, "Relu(x)"), target=name)) == ["RELU" if name == "litert" else "Relu"]


def test_open_sizes_get_a_notice_that_names_the_flag():
    model = model_of("float[N,3] x", "Relu(x)")
    assert "those of `x` are open. Pin them with --input-shape" in reasons(optimized(model, target="qnn"))
    assert "are open" not in reasons(passlens.optimize(model, target="qnn", input_shape={"x": [1, 3]}))


def test_no_pass_makes_what_the_target_refuses(npu):
    model = model_of("float[2,3] x", "a = MatMul(x, w) y = Add(a, b)", w=(3, 4), b=(4,))
    assert ops(optimized(model)) == ["Gemm"]
    result = optimized(model, target=npu("lacks = 'Gemm'"))
    assert (result.steps, refused(result)) == ([], [])
    assert "it would leave a Gemm that npu.toml refuses" in reasons(result)


def test_no_pass_breaks_the_form_in_which_alone_an_operator_is_taken(npu):
    body = GELU.replace("y =", "g =") + " y = MatMul(g, w)"
    model = model_of(X, body, root=np.float32(2**0.5), w=(4, 5))
    assert refused(optimized(model, target=npu("ops.Erf.only_in = 'gelu'"))) == []


def test_folding_may_show_that_a_node_is_refused_and_then_it_is_rewritten(npu):
    model = model_of(X, "e = Add(one, two) y = Pow(x, e)")
    assert ops(optimized(model, target=npu("ops.Pow.never.Y = 3"))) == ["Mul", "Mul"]


def test_a_rule_of_the_user_may_have_the_name_of_one_of_ours(npu):
    @passlens.rule("Tanh")
    def merge_axes(node, rewriter):
        rewriter.replace(node, rewriter.add("Softsign", node.input(0)))

    result = passlens.optimize(
        model_of(X, "Tanh(x)"),
        extra_passes=[passlens.Pass("mine", "", [merge_axes])],
        target=npu("lacks = 'Softsign'\nskip_rules = 'merge_axes'"),
    )
    assert [(step.pass_name, step.rule) for step in result.steps] == [
        ("mine", "merge_axes"),
        ("legalize", "write_out_definition"),
    ]


def test_the_manual_has_every_key_and_an_example_that_loads(npu):
    keys = {*Target.__annotations__, *Conditions.__annotations__} - {"name", "path", "ops"}
    assert {key for key in keys if f"`{key}`" not in MANUAL} == set()
    assert Options.from_user(target=npu(MANUAL.split("```toml")[1].split("```")[0])).back_end.max_rank == 4
