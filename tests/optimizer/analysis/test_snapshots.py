"""What is worked out from a snapshot must not depend on the steps that follow it."""

from contextlib import contextmanager

import numpy as np
import pytest

import passlens
from benchmarks.probe_cases import cases
from optimizer.analysis.costs import costs_at
from optimizer.analysis.forecast import forecast_at
from optimizer.export.writer import write_model
from optimizer.ir.graph import present
from optimizer.targets import BUILT_IN
from optimizer.targets.reading import read_target
from tests.harness import parse
from tests.optimizer.analysis.test_forecast import SAMPLES

TARGETS = [read_target(name) for name in BUILT_IN]
WEIGHTS = {name: np.array(n, np.float32) for name, n in {"s": 0.5, "one": 1, "root": 2**0.5}.items()}
WEIGHTS |= {name: np.array([n]) for name, n in {"i0": 0, "i1": 1, "i2": 2, "end": 99}.items()}
WEIGHTS |= {"u": np.array(128, np.uint8), "no": np.array(False), "rim": np.array([0, 1, 1, 0] * 2)}
# Each leads a named condition or pattern past its first tests.
BODIES = [
    "q = QuantizeLinear(x, s, u)  d = DequantizeLinear(q, s, u)  y = Add(d, d)",
    'a = Transpose<perm=[0,3,1,2]>(x)  y = Pad<mode="reflect">(a, rim)',
    "a = Slice(x, i0, end, i2, i2)  b = Slice(x, i1, end, i2, i2)  y = Concat<axis=1>(a, b)",
    "m = ReduceMean(x, i1)  a = Add(m, s)  r = Sqrt(a)  i = Reciprocal(r)  y = Mul(i, s)",
    "a = Div(x, root)  e = Erf(a)  g = Add(e, one)  p = Mul(x, g)  y = Mul(p, s)",
    "k = Dropout(s, s, no)  y = Mul(x, k)",
]


@contextmanager
def without_live_edges(trace):
    """Reading `Node.inputs`, `Value.uses` or `Value.exits` raises."""
    nodes = {*trace.first_nodes, *trace.graph.nodes()}
    values = {value for node in nodes for value in (*present(node.inputs), *node.outputs)}
    values.update(*map(present, trace.first_nodes.values()))
    slots = [(node, "inputs") for node in nodes] + [(v, name) for v in values for name in ("uses", "exits")]
    kept = [getattr(*slot) for slot in slots]
    for slot in slots:
        delattr(*slot)
    yield
    for slot, edges in zip(slots, kept, strict=True):
        setattr(*slot, edges)


def assert_reads_only_the_snapshot(model, **options):
    trace = passlens.optimize(model, **options).trace
    for snapshot in map(trace.at, {0, len(trace.steps)}):
        expected = [forecast_at(snapshot, target) for target in TARGETS]
        with without_live_edges(trace):
            assert [forecast_at(snapshot, target) for target in TARGETS] == expected
            write_model(snapshot)
    return trace


@pytest.mark.parametrize("body", BODIES)
def test_patterns_are_found_in_the_snapshot_alone(body):
    model = parse(f"g (float[1,4,4,4] x) => (float[?,?,?,?] y) {{ {body} }}", weights=WEIGHTS)
    assert_reads_only_the_snapshot(model, target="rknn")


@pytest.mark.parametrize("name", ["tour", "inside_branches", "attention"])
def test_whole_models_are_read_from_the_snapshot_alone(name):
    trace = assert_reads_only_the_snapshot(SAMPLES / f"{name}.onnx", target="rknn")
    with without_live_edges(trace):
        assert costs_at(trace.at(0)).nodes


def test_every_operator_is_judged_from_the_snapshot_alone():
    for name, model in cases(19):
        if name.endswith("float 4"):
            assert_reads_only_the_snapshot(model, stop_after=0)


@pytest.mark.parametrize("passes", ["cleanup", "rank", None])
def test_the_forecast_for_the_original_is_the_same_whatever_passes_follow(passes):
    model = parse(
        "g (float[1,3,4,4] x) => (float[1,8,4,4] y) { p = Concat<axis=0>(a, b)  y = Pad(x, p) }",
        weights={"a": np.array([0, 0, 0, 0]), "b": np.array([0, 5, 0, 0])},
    )
    on_cpu = passlens.optimize(model, target="rknn", passes=passes).forecast.before.on_cpu
    assert [node.op for node in on_cpu] == ["Pad"]
