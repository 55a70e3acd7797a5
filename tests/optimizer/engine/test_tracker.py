"""What a step touches is looked at again, and little else."""

import numpy as np
import pytest

import passlens
from optimizer.engine.options import Options
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Rule
from optimizer.engine.trace import Trace
from optimizer.engine.tracker import Tracker, touched
from optimizer.files.loading import load
from optimizer.ir.view import GraphView
from optimizer.shapes.inference import infer_graph
from tests.harness import parse


def rewriter_for(text, weights=None, **options):
    options = Options.from_user(**options)
    graph = load(parse(text, 17, weights), options)
    infer_graph(graph)
    return Rewriter(Trace(graph), options)


def value(rewriter, name):
    return next(v for node in rewriter.graph.nodes() for v in node.outputs if v.name == name)


def read_instead(rewriter, reader, source):
    """Attempts a step in which the producer of `reader` reads `source`."""
    rule = Rule("reroute", "", (), lambda node, _: rewriter.set_input(node, 0, value(rewriter, source)))
    return rewriter.attempt(rule, value(rewriter, reader).producer)


def test_a_new_reader_brings_up_a_hazard_further_up():
    rewriter = rewriter_for(
        """g (int8[2,3] q, float[2,3] x) => (float[2,3] y, float[3,2] z) {
            d = DequantizeLinear(q, s)  same = Identity(d)  y = Neg(same)  z = Reshape(x, sizes)
        }""",
        {"s": np.float32([0.5]).reshape(()), "sizes": np.array([3, 2])},
    )
    assert read_instead(rewriter, "z", "same") is None
    assert "of a signed type" in rewriter.trace.remarks[-1].reason


def test_a_new_reader_brings_up_a_verdict_further_up():
    numbers = {"root": 2**0.5, "one": 1, "half": 0.5}
    rewriter = rewriter_for(
        """g (float[2,3] x) => (float[2,3] y, float[2,3] z) {
            a = Div(x, root)  e = Erf(a)  gate = Add(e, one)  p = Mul(x, gate)  y = Mul(p, half)  z = Neg(x)
        }""",
        {name: np.array(number, np.float32) for name, number in numbers.items()},
        target="qnn",
    )
    assert read_instead(rewriter, "z", "gate") is None
    assert "leave a Erf that qnn refuses" in rewriter.trace.remarks[-1].reason


@pytest.mark.parametrize(("readers", "is_stale"), [(2, True), (3, False)])
def test_that_a_value_is_shared_holds_until_one_reader_is_left(readers, is_stale):
    body = " ".join(f"r{k} = Neg(t)" for k in range(readers))
    total = ", ".join(f"r{k}" for k in range(readers))
    rewriter = rewriter_for(
        f"g (float[2] x) => (float[2] y) {{ t = Abs(x) u = Exp(x) {body} y = Sum(u, {total}) }}"
    )
    view, tracker = GraphView(17), Tracker()
    facts = view.record()
    assert view.only_reader(value(rewriter, "t")) is None
    tracker.watch("answer", facts)
    step = read_instead(rewriter, "r0", "u")
    assert bool(tracker.affected(touched(step.changes, rewriter.view))) == is_stale


HEADS = {
    "Transpose": "t = Transpose<perm=[2,1,0]>(x)",
    "Dequantize": "q = QuantizeLinear(x, s, u)  t = DequantizeLinear(q, s, u)",
}


@pytest.mark.parametrize("head", HEADS)
def test_the_work_for_a_target_is_linear_in_the_readers_of_a_tensor(head, monkeypatch):
    questions, inputs = [], GraphView.inputs
    monkeypatch.setattr(GraphView, "inputs", lambda *given: questions.append(1) or inputs(*given))

    def work(readers):
        """Single Reshapes stay, and each pair is merged in a step that changes the readers of `t`."""
        ks = range(readers)
        layers = (f"a{k} = Reshape(t, s{k})  b{k} = Reshape(t, r{k})  c{k} = Reshape(b{k}, flat)" for k in ks)
        ports = ", ".join(f"int64[2] s{k}, int64[2] r{k}" for k in ks)
        results = ", ".join(f"float[?,?] a{k}, float[24] c{k}" for k in ks)
        text = f"g (float[2,3,4] x, {ports}) => ({results}) {{ {HEADS[head]} {' '.join(layers)} }}"
        weights = {"flat": np.array([24]), "s": np.array(0.5, np.float32), "u": np.array(128, np.uint8)}
        questions.clear()
        assert len(passlens.optimize(parse(text, 17, weights), target="qnn").steps) >= readers
        return len(questions)

    assert work(280) < 5 * work(70)
