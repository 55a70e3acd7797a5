"""A pass revisits only the surroundings of changes, and still does all that whole visits would."""

import json

import onnx
import pytest

import passlens
from benchmarks import synthetic
from optimizer.engine import worklist
from optimizer.errors import InputError
from passlens.cli import main
from tests.harness import ops, optimized, parse


def chain(source, result, length):
    """Nodes that no rule changes."""
    names = [source, *(f"{result}_{k}" for k in range(1, length)), result]
    return " ".join(f"{b} = Tanh({a})" for a, b in zip(names, names[1:], strict=False))


def with_a_late_change(body):
    """`one` is a constant only from the second round on, in a graph of which little changes."""
    return f"""g (float[2,3] x) => (float[2,3] y, float[2,3] z) <bool yes = {{1}}, float k = {{-1}}> {{
        no = If(yes) <then_branch = c () => (bool r) {{ r = Not(yes) }},
                      else_branch = d () => (bool t) {{ t = And(yes, yes) }}>
        late = Not(no)
        one = If(late) <then_branch = a () => (float p) {{ p = Neg(k) }},
                       else_branch = b () => (float q) {{ q = Sin(k) }}>
        {body}  w = Cos(x)  {chain("w", "z", 300)} }}"""


def test_only_the_surroundings_of_a_change_are_listed():
    listed = []

    def watch(rewriter):
        listed.append(worklist.changed_nodes(rewriter, watch, reach=1))

    optimized(with_a_late_change("y = Mul(x, one)"), extra_passes=[passlens.Pass("watch", "", run=watch)])
    assert listed[0] is listed[-1] is None
    assert listed[1] and all(len(nodes) < 10 for nodes in listed[1:-1])


def test_work_that_a_distant_change_allows_is_found_in_the_end():
    """The mask is all ones, as a rule sees through more nodes than a change spreads over."""
    negations = " ".join(f"n{k + 1} = {'Neg' if k % 2 else 'Abs'}(n{k})" for k in range(9))
    body = f"s = Shape(x)  n0 = Expand(one, s)  {negations}  y = Mul(v, n9)"
    text = with_a_late_change(f"{chain('x', 'v', 8)}  {body}").replace("[2,3]", "[N,3]")
    assert "Mul" not in ops(optimized(text))


@pytest.mark.parametrize("build", synthetic.SHAPES.values())
def test_the_export_is_that_of_whole_visits(build, monkeypatch):
    partial = ops(passlens.optimize(build(400)))
    monkeypatch.setattr(worklist, "_near", lambda *_: None)
    assert partial == ops(passlens.optimize(build(400)))


def test_alike_nodes_with_sizes_that_depend_on_data_are_not_taken_for_equal():
    text = """g (float[N] x, int64[1] a, int64[1] b, int64[1] c) => (bool[1] y) {
        p = Slice(x, a, b)  q = Slice(x, a, c)  m = Shape(p)  n = Shape(q)  y = Equal(m, n) }"""
    assert ops(passlens.optimize(parse(text))).count("Slice") == 2


def test_a_malformed_node_is_refused_after_a_sound_one_of_its_operator():
    model = parse("g (float[2] x) => (float[2] y) { t = Add(x, x)  y = Add(t, t) }")
    model.graph.node[1].input[1] = ""
    with pytest.raises(InputError, match="omits input 1"):
        passlens.optimize(model)


def test_a_report_has_the_remarks_on_remaining_transposes(tmp_path):
    onnx.save(parse("g (float[2,3] x) => (float[3,2] y) { y = Transpose(x) }"), path := tmp_path / "m.onnx")
    assert not main(["optimize", str(path), "-o", str(path), "--report", str(report := tmp_path / "r.json")])
    assert any("Above" in remark["reason"] for remark in json.loads(report.read_text())["remarks"])
