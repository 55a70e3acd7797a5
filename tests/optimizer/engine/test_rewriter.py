import onnx
import pytest

import passlens
from optimizer import limits
from optimizer.engine.options import Options
from optimizer.files.loading import load
from optimizer.run import pipeline
from passlens import InputError, Pass, Refusal, rule
from tests.harness import assert_same_outputs, ops, optimized, parse, random_feeds, reasons

CHAIN = "g (float[2] x) => (float[2] y) { [n] a = Neg(x)  [r] b = Relu(a)  [e] y = Exp(b) }"
BRANCHES = """g (bool c, float[2] x) => (float[2] y) {
    [n] a = Neg(x)
    [if] b = If<
        then_branch = t () => (float[2] p) { [r] p = Relu(a) },
        else_branch = e () => (float[2] q) { [s] q = Sin(a) }
    >(c)
    [e] y = Exp(b)
}"""


def alone(text, *rules, **options):
    """A run of these rules and no others."""
    return passlens.optimize(parse(text), extra_passes=[Pass("mine", "", rules)], passes="mine", **options)


def labelled(rewriter, label):
    return next(node for node in rewriter.graph.nodes() if node.label == label)


def assert_untouched(result, text):
    assert not result.steps
    assert result.model == passlens.optimize(parse(text), stop_after=0).model
    assert {node: tuple(node.inputs) for node in result.trace.graph.nodes()} == result.trace.first_nodes
    for node in result.trace.first_nodes:
        for value in node.outputs:
            reads = {
                (n, s) for n, ins in result.trace.first_nodes.items() for s, v in enumerate(ins) if v is value
            }
            assert set(value.uses) == reads


@rule("Neg")
def neg_as_mul(node, rewriter):
    """Negation is a product."""
    rewriter.replace(node, rewriter.add("Mul", node.input(0), rewriter.constant(-1, node.output.dtype)))


@rule("Mul")
def mul_as_neg(node, rewriter):
    rewriter.replace(node, rewriter.add("Neg", node.input(0)))


def test_a_step_records_what_it_did():
    (step,) = alone(CHAIN, neg_as_mul).steps
    assert (step.index, step.pass_name, step.rule, step.summary) == (
        1,
        "mine",
        "neg_as_mul",
        "Negation is a product.",
    )
    assert [node.label for node in step.matched] == [node.label for node in step.removed] == ["n"]
    assert [node.op for node in step.added] == ["Mul"]


def test_steps_share_no_details():
    @rule("Exp")
    def tell(node, rewriter):
        rewriter.describe(told=True)
        rewriter.remove(node)

    quiet = rule("Sin")(lambda node, rewriter: rewriter.remove(node))
    result = alone("g (float[2] x) => (float[2] y) { a = Sin(x)  b = Exp(x)  y = Neg(x) }", quiet, tell)
    assert [step.details for step in result.steps] == [{}, {"told": True}]


def test_an_edit_keeps_the_name_and_dead_nodes_go():
    @rule("Relu")
    def bypass(node, rewriter):
        if source := node.input(0).made_by("Neg"):
            rewriter.add("Abs", source.input(0))
            rewriter.edit(node, [source.input(0)])

    result = alone(CHAIN, bypass)
    (step,) = result.steps
    assert ([n.label for n in step.removed], step.added, len(step.edited)) == (["n"], (), 1)
    assert [node.name for node in result.model.graph.node] == ["r", "e"]


@pytest.mark.parametrize("fault", [ZeroDivisionError("oh\nno"), Refusal("oh no")])
def test_a_rule_that_raises_is_rolled_back(fault):
    @rule("If")
    def half_done(node, rewriter):
        rewriter.replace(labelled(rewriter, "e"), rewriter.add("Abs", node.output))
        rewriter.replace(node, *rewriter.inline(node.attrs["then_branch"]))
        rewriter.remove(node)
        raise fault

    result = alone(BRANCHES, half_done)
    assert_untouched(result, BRANCHES)
    (remark,) = result.remarks
    assert "oh no" in remark.reason
    assert remark.notice == isinstance(fault, ZeroDivisionError)


def test_the_run_goes_on_after_a_rule_or_a_pass_raises():
    broken = Pass("broken", "", run=lambda rewriter: 1 / 0)
    mine = Pass("mine", "", [rule("Neg")(lambda node, rewriter: node.absent), neg_as_mul])
    result = passlens.optimize(parse(CHAIN), extra_passes=[broken, mine], passes="broken,mine")
    assert ops(result) == ["Mul", "Relu", "Exp"]
    assert "ZeroDivisionError" in reasons(result, "broken")
    assert "AttributeError" in reasons(result, "<lambda>")


def test_changes_outside_an_attempt_do_not_stay():
    def stray(rewriter):
        rewriter.replace(node := labelled(rewriter, "r"), node.input(0))

    result = passlens.optimize(parse(CHAIN), extra_passes=[Pass("stray", "", run=stray)], passes="stray")
    assert_untouched(result, CHAIN)
    assert "outside `Rewriter.attempt`" in reasons(result)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda n, rw: rw.set_input(n, 0, n.output), "cycle"),
        (lambda n, rw: rw.set_input(n, 0, labelled(rw, "e").output), "cycle"),
        (lambda n, rw: rw.replace(n, rw.add("Abs", labelled(rw, "if").output)), "cycle"),
        (lambda n, rw: rw.set_input(labelled(rw, "r"), 0, labelled(rw, "if").output), "cycle"),
        (lambda n, rw: rw.set_input(labelled(rw, "e"), 0, labelled(rw, "r").output), "does not exist at"),
        (lambda n, rw: rw.set_input(labelled(rw, "s"), 0, labelled(rw, "r").output), "does not exist at"),
        (lambda n, rw: rw.replace(labelled(rw, "e"), labelled(rw, "r").output), "does not exist at"),
        (lambda n, rw: rw.replace(n, rw.add("Add", n.input(0))), "rolled back"),
        (lambda n, rw: rw.replace(n, rw.add("Abs", n.input(0), axis=1)), "which Abs lacks"),
        (lambda n, rw: rw.replace(n, rw.add("Mul", n.input(0), -1.0)), "not float"),
        (lambda n, rw: rw.replace(n, rw.add("Cast", n.input(0), to=7)), "element type"),
        (lambda n, rw: rw.replace(n, rw.add("Gelu", n.input(0))), "opset 18 has no Gelu"),
        (lambda n, rw: rw.remove(n), "still read"),
    ],
)
def test_an_unsound_step_is_refused(change, words):
    result = alone(BRANCHES, rule("Neg")(change))
    assert_untouched(result, BRANCHES)
    assert words in reasons(result)


def test_reading_a_later_node_is_no_cycle():
    text = """g (float[2] x) => (float[2] y, float[2] z) {
        [early] a = Abs(x)  b = Exp(a)  y = Sin(b)
        n = Neg(x)  m = Neg(n)  [late] c = Abs(m)  z = Cos(c)
    }"""

    @rule("Abs")
    def share(node, rewriter):
        if node.label == "early":
            rewriter.replace(node, labelled(rewriter, "late").output)

    result = alone(text, share)
    assert len(result.steps) == 1
    onnx.checker.check_model(result.model)
    assert_same_outputs(parse(text), result.model, random_feeds(result.model))


def test_an_output_of_a_body_gets_its_identity_inside_the_body():
    @rule("Loop")
    def copy_condition(node, rewriter):
        body = node.attrs["body"]
        if body.outputs[0].producer is None:
            rewriter.set_output(body, 0, body.inputs[1])

    text = """g (float[2] x) => (float[2] y) <int64 n = {3}, bool go = {1}> {
        y = Loop<body = b (int64 i, bool c, float[2] v) => (bool c, float[2] w) { w = Sin(v) }>(n, go, x)
    }"""
    result = optimized(text, extra_passes=[Pass("mine", "", [copy_condition])], passes="mine")
    assert [node.op_type for node in result.model.graph.node[0].attribute[0].g.node] == ["Identity", "Sin"]


def test_avoid_ops_refuses_any_rule():
    result = alone(CHAIN, neg_as_mul, avoid_ops="Mul")
    assert_untouched(result, CHAIN)
    assert "--avoid-ops" in reasons(result)


@pytest.fixture
def short_fuse(monkeypatch):
    monkeypatch.setattr(limits, "SPARE_WORK", 500)
    monkeypatch.setattr(limits, "ROUNDS", 20)


@pytest.mark.parametrize("groups", [[[neg_as_mul, mul_as_neg]], [[neg_as_mul], [mul_as_neg]]])
def test_rules_that_undo_each_other_are_named(short_fuse, groups):
    passes = [Pass(f"p{i}", "", rules) for i, rules in enumerate(groups)]
    with pytest.raises(InputError, match="(?=.*neg_as_mul)(?=.*mul_as_neg).* undo"):
        passlens.optimize(parse(CHAIN), extra_passes=passes, passes=[p.name for p in passes])


def test_endless_growth_names_only_its_cause(short_fuse):
    @rule("Relu")
    def twice(node, rewriter):
        rewriter.replace(node, rewriter.add("Relu", rewriter.add("Relu", node.input(0))))

    with pytest.raises(InputError, match="the rule twice keeps rewriting"):
        alone(CHAIN, neg_as_mul, twice)


def test_a_loop_of_our_own_still_gives_a_result(short_fuse, monkeypatch):
    monkeypatch.setattr(pipeline, "all_passes", lambda _: [Pass("ours", "", [neg_as_mul, mul_as_neg])])
    (remark,) = optimized(CHAIN).report()["remarks"]
    assert remark["kind"] == "runaway" and "the run went on without them" in remark["reason"]


def test_each_remark_has_its_kind():
    @rule("Neg")
    def talks(node, rewriter):
        rewriter.memory["seen"] = rewriter.memory.get("seen", 0) + 1
        rewriter.remark("talks", f"seen {rewriter.memory['seen']}", notice=True)
        return passlens.Refusal("nothing was rolled back")

    @rule("Neg")
    def fails(node, rewriter):
        raise KeyError

    model = parse("g (float[2,3] x) => (float[3,2] y) { n = Neg(x) i = Identity(n) y = Transpose(i) }")
    remarks = passlens.optimize(model, rules=[talks, fails], skip_step=[1]).report()["remarks"]
    assert {(remark["rule"], remark["kind"]) for remark in remarks} == {
        ("talks", "note"),
        ("talks", "refusal"),
        ("fails", "fault"),
        ("drop_identity", "skipped"),
        ("permute_region", "remaining"),
    }


MIXED = """g (bool c, float[2,3,4] x) => (float[2,3,4] y, float[4,2,3] z) {
    t = Transpose<perm=[2,0,1]>(x)
    i = Identity(t)
    k = Constant<value_float=2.0>()
    m = Mul(i, k)
    z = Relu(m)
    again = Relu(m)
    dead = Exp(again)
    b = If<
        then_branch = a () => (float[4,2,3] p) { u = Transpose(again)  v = Sin(u)  p = Transpose(v) },
        else_branch = e () => (float[4,2,3] q) { j = Identity(again)  q = Neg(j) }
    >(c)
    y = Transpose<perm=[1,2,0]>(b)
}"""


def test_every_step_is_a_valid_model_and_stop_after_gives_it():
    result = optimized(MIXED, every_step=True)
    assert len(result.steps) >= 5
    for k in range(len(result.steps) + 1):
        stopped = passlens.optimize(parse(MIXED), stop_after=k)
        assert len(stopped.steps) == k
        assert stopped.model == result.model_at(k)


def test_a_snapshot_seeks_both_ways_and_ends_at_the_graph():
    trace = passlens.optimize(parse(MIXED)).trace
    snapshot = trace.at(len(trace.steps))
    assert snapshot.nodes == {node: node.inputs for node in trace.graph.nodes()}
    for k in reversed(range(len(trace.steps))):
        snapshot.seek(k)
        assert snapshot.nodes == trace.at(k).nodes
        assert len(snapshot.nodes) == trace.totals()[k].nodes
    with pytest.raises(IndexError, match="no step"):
        snapshot.seek(len(trace.steps) + 1)


def test_any_step_can_be_skipped_and_is_not_made_up_for():
    steps = optimized(MIXED).steps
    for skipped in steps:
        result = optimized(MIXED, skip_step=skipped.index)
        assert [s.summary for s in result.steps[: skipped.index - 1]] == [
            s.summary for s in steps[: skipped.index - 1]
        ]
        assert skipped.index not in [step.ordinal for step in result.steps]
        gone = {node.label for step in result.steps if step.rule == skipped.rule for node in step.removed}
        assert gone.isdisjoint(node.label for node in skipped.removed)


def test_skipping_one_step_leaves_the_rules_other_steps():
    text = "g (float[2] x) => (float[2] y) { a = Neg(x)  b = Neg(a)  y = Neg(b) }"
    assert ops(alone(text, neg_as_mul, skip_step=2)) == ["Mul", "Neg", "Mul"]
    assert ops(alone(text, neg_as_mul, skip_step=[1, 3])) == ["Neg", "Mul", "Neg"]
    assert ops(alone(text, neg_as_mul, skip_rule="neg_as_mul")) == ["Neg"] * 3
    assert "past the last step" in reasons(alone(text, neg_as_mul, skip_step=4))


def test_a_cancelled_run_keeps_its_steps():
    run = pipeline.Run(load(parse(MIXED), Options()), Options())
    assert len(run.finish(lambda step: step.index == 2 and run.cancel()).steps) == 2


def test_a_deep_chain_needs_no_recursion():
    nodes = [f"v{i + 1} = {'Relu' if i % 2 else 'Transpose'}(v{i})" for i in range(4000)]
    model = parse(f"g (float[2,3] v0) => (float[2,3] v4000) {{ {' '.join(reversed(nodes))} }}")
    assert "Transpose" not in ops(passlens.optimize(model))
