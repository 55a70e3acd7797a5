"""The change of opset in a whole run: bodies, functions, steps, targets and the command line."""

import numpy as np
import onnx
import pytest

import passlens
from optimizer.passes.layout.functions import names_taken
from passlens.cli import main
from tests.harness import ops, optimized, parse, reasons

GELU = """g (float[N,4,6] x) => (float[N,1,6] y) <int64[1] k = {1}> {
    t = Transpose<perm=[0,2,1]>(x)  g = Gelu(t)  u = Transpose<perm=[0,2,1]>(g)  y = ReduceMean(u, k) }"""
WARP = "g (float[1,2,3,3] x, float[1,2,2,2] p) => (float[1,2,2,2] y) { [warp] y = GridSample(x, p) }"


def opset_of(model):
    (version,) = {e.version for part in (model, *model.functions) for e in part.opset_import if not e.domain}
    return version


def with_functions(main_graph, *functions, opset=18):
    imports = f'opset_import: ["": {opset}, "local": 1]'
    header = f'<domain: "local", {imports}>'
    return parse(f"<ir_version: 10, {imports}>{main_graph}" + "".join(header + each for each in functions))


def test_every_step_exports_the_opset_that_it_is_in():
    result = optimized(GELU, opset=20, opset_to=13, every_step=True)
    (change,) = [step.index for step in result.steps if step.rule == "change_opset"]
    models = [result.model_at(k) for k in range(len(result.steps) + 1)]
    assert [(opset_of(m), m.ir_version) for m in models] == [
        (20, 10) if k < change else (13, 7) for k in range(len(models))
    ]
    snapshot = result.trace.at(len(result.steps))
    snapshot.seek(change - 1)
    assert snapshot.opset == 20


def test_raising_lets_the_fusions_use_newer_operators():
    older = optimized(GELU, opset=20, opset_to=13).model
    assert "Gelu" in ops(optimized(older, opset_to=20))


def test_the_same_opset_is_no_step():
    assert "change_opset" not in optimized(GELU, opset=20, opset_to=20).trace.rules


def test_weights_are_no_inputs_once_the_ir_version_rises():
    model = parse("g (float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }", 7, {"w": (2,)})
    model.ir_version = 3
    assert [each.name for each in optimized(model, opset_to=13).model.graph.input] == ["x"]


def test_what_other_passes_fold_is_no_obstacle():
    text = """g (float[N,4,6] x) => (float[N,1,6] y) <int64[1] at = {1}, int64[1] three = {3}> {
        s = Shape(x)  four = Gather(s, at)  k = Sub(four, three)  g = Gelu(x)  y = ReduceMax(g, k) }"""
    assert opset_of(optimized(text, opset=20, opset_to=13).model) == 13


@pytest.mark.parametrize("goal", [11, 21])
def test_bodies_are_converted(goal):
    text = """g (float[2,3] x, bool c) => (float[2,3] y) <int64 n = {2}, int64[1] k = {0}> {
        y = Loop<body = b (int64 i, bool go, float[2,3] v) => (bool more, float[2,3] w) {
            more = Identity(go)
            w = If<then_branch = t () => (float[2,3] a) { h = HardSwish(v)  a = Softmax<axis=0>(h) },
                   else_branch = e () => (float[2,3] z) { m = ReduceMax(v, k)  z = Sub(v, m) }>(c)
        }>(n, , x) }"""
    x = np.arange(6, dtype=np.float32).reshape(2, 3) - 2
    for c in (True, False):
        result = optimized(text, feeds={"x": x, "c": np.array(c)}, opset_to=goal, every_step=True)
        assert opset_of(result.model) == goal


def test_a_function_stays_where_its_body_can_be_respelled():
    model = with_functions(
        "g (float[2,3] x) => (float[2,3] y) { y = local.Outer<slope=0.3>(x) }",
        "Centre (a) => (b) { k = Constant<value_ints=[1]>()  m = ReduceMean(a, k)  b = Sub(a, m) }",
        "Outer <slope> (a) => (b) { c = local.Centre(a)  b = LeakyRelu<alpha: float = @slope>(c) }",
    )
    down = optimized(model, opset_to=11).model
    assert ([f.name for f in down.functions], opset_of(down), down.ir_version) == (["Centre", "Outer"], 11, 8)
    up = optimized(down, opset_to=21)
    assert (ops(up), opset_of(up.model)) == (["Outer"], 21)


@pytest.mark.parametrize(
    "body",
    [
        "b = Mish(a)",
        "b = Softmax<axis: int = @axis>(a)",
        "i = Cast<to=6>(a)  j = Relu(i)  b = Cast<to=1>(j)",
        """c = Constant<value = bool {1}>()  b = If<then_branch = t () => (float[2,3] p) { p = HardSwish(a) },
           else_branch = e () => (float[2,3] q) <float w = {2}> { q = Mul(a, w) }>(c)""",
    ],
)
def test_another_function_is_written_out_at_its_calls(body):
    model = with_functions(
        "g (float[2,3] x) => (float[2,3] y) { h = local.Outer<axis=0>(x)  y = local.Inner<axis=1>(h) }",
        f"Inner <axis> (a) => (b) {{ {body} }}",
        "Outer <axis> (a) => (b) { n = Neg(a)  b = local.Inner<axis: int = @axis>(n) }",
    )
    result = optimized(model, opset_to=11, every_step=True)
    assert "inline_function" in result.trace.rules
    assert opset_of(result.model) == 11


@pytest.mark.parametrize("goal", [11, 21])
def test_our_own_functions_are_written_anew(goal):
    text = """g (float[N,4,H,6] x) => (float[?,?] y)
        <int64[1] at = {2}, int64[1] two = {2}, int64[1] r = {-1}> {
        c = Conv(x, w)  p = AveragePool<kernel_shape=[1,2]>(c)
        s = Shape(x)  h = Gather(s, at)  d = Mul(h, two)  to = Concat<axis=0>(r, d)  y = Reshape(p, to) }"""
    ours = optimized(text, opset=19, weights={"w": (2, 4, 1, 1)}, layout="nhwc", shape_op=True)
    assert {f.domain for f in ours.model.functions} == {"passlens.nhwc", "passlens.shapes"}
    result = optimized(ours.model, opset_to=goal, passes=["opset"])
    assert (ops(result), opset_of(result.model)) == (ops(ours), goal)
    assert not names_taken(passlens.optimize(result.model).trace.graph)
    at_once = optimized(
        text, opset=19, weights={"w": (2, 4, 1, 1)}, layout="nhwc", shape_op=True, opset_to=goal
    )
    assert opset_of(at_once.model) == goal


def sealed(nodes):
    return parse(f"""<ir_version: 10, opset_import: ["": 13, "acme": 3]> g (float[2,3] x) => (float[2,3] y) {{
        y = acme.Run<body = b (float[2,3] v) => (float[?,?] w) {{ {nodes} }}>(x) }}""")


def test_a_foreign_operator_and_its_body_stay_as_they_are():
    model = sealed("w = Relu(v)")
    after = passlens.optimize(model, opset=18).model
    assert [(each.domain, each.version) for each in after.opset_import] == [("", 18), ("acme", 3)]
    assert onnx.printer.to_text(after.graph) == onnx.printer.to_text(model.graph)
    with pytest.raises(passlens.InputError, match="'mean', it would have to change"):
        passlens.optimize(sealed("[mean] w = ReduceMean<axes=[0]>(v)"), opset=18)


def test_the_layer_norm_of_onnxruntime_becomes_the_standard_one():
    text = "g (float[2,3] x) => (float[2,3] y) { y = LayerNormalization(x, s, s) }"
    assert ops(optimized(text, opset=13, weights={"s": (3,)}, opset_to=17)) == ["LayerNormalization"]


@pytest.mark.parametrize("rule", ["spell_out_operator", "change_opset"])
def test_a_skipped_step_leaves_the_opset_and_says_so(rule):
    (step,) = [each for each in optimized(GELU, opset=20, opset_to=13).steps if each.rule == rule]
    for held_back in ({"skip_step": step.ordinal}, {"skip_rule": [rule]}, {"stop_after": step.index - 1}):
        result = optimized(GELU, opset=20, opset_to=13, **held_back)
        assert opset_of(result.model) == 20
        assert any("at opset 20" in each.reason for each in result.remarks if each.notice)


def test_a_users_rule_applies_in_either_opset(tmp_path):
    @passlens.rule("Erf")
    def mark(node, rewriter):
        """Sees what the conversion spelled out."""
        return passlens.Refusal(f"in opset {rewriter.opset}")

    assert "in opset 13" in reasons(optimized(GELU, opset=20, opset_to=13, rules=[mark]))


def test_a_users_pass_may_not_be_named_opset():
    with pytest.raises(passlens.InputError, match="two passes share a name, 'opset'"):
        optimized(GELU, opset=20, extra_passes=[passlens.Pass("opset", "Mine.", run=print)], opset_to=13)


def target(tmp_path, text):
    (tmp_path / "npu.toml").write_text(text)
    return tmp_path / "npu.toml"


def test_a_target_converts_by_itself_unless_told_otherwise(tmp_path):
    npu = target(tmp_path, "min_opset = 14\nmax_opset = 17")
    assert opset_of(optimized(GELU, opset=20, target=npu).model) == 17
    older = optimized(GELU, opset=20, target=npu, opset_to=12).model
    assert opset_of(older) == 12
    assert opset_of(optimized(older, target=npu).model) == 14
    assert "reads no opset above 17" in reasons(optimized(GELU, opset=20, target=npu, opset_to=21))


def test_a_target_gets_a_remark_where_the_model_cannot_follow(tmp_path):
    result = optimized(WARP, opset=16, target=target(tmp_path, "max_opset = 13"))
    assert any(
        "stays at opset 16" in each.reason and "'warp'" in each.reason
        for each in result.remarks
        if each.notice
    )
    spanning = "g (float[2,3,4] x) => (float[2,3,4] y) { y = Softmax(x) }"
    result = optimized(spanning, opset=11, target=target(tmp_path, "min_opset = 20"))
    assert (opset_of(result.model), ops(result)) == (11, ["Softmax"])
    assert not any(each.notice for each in result.remarks)


@pytest.mark.parametrize("given", [10, 1000, "13.5", True])
def test_an_opset_out_of_range_is_refused(given):
    with pytest.raises(passlens.InputError, match="--opset takes a whole number from 11 to"):
        passlens.optimize(parse(WARP, 16), opset=given)


def test_the_command_names_the_node_and_writes_nothing(tmp_path, capsys):
    onnx.save(parse(WARP, 16), tmp_path / "in.onnx")
    assert (
        main(["optimize", str(tmp_path / "in.onnx"), "-o", str(tmp_path / "out.onnx"), "--opset", "13"]) == 2
    )
    (line,) = capsys.readouterr().err.splitlines()
    assert "GridSample node 'warp'" in line
    assert not (tmp_path / "out.onnx").exists()
