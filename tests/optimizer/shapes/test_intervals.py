"""Each bound is held against what onnxruntime computes of extreme inputs."""

import random

import numpy as np
import onnx
import pytest

import passlens
from optimizer.shapes.intervals import interval_of
from tests.harness import parse, run

WHOLE = ["Add(a,b)", "Sub(a,b)", "Mul(a,b)", "Div(a,k)", "Neg(a)", "Abs(a)", "Where(c,a,b)"]
FLOATS = [*WHOLE, "Div(a,b)", "MatMul(a,b)", "Transpose(a)", "LayerNormalization(a,gain)"]
FLOATS += ["Relu(a)", "Tanh(a)", "Sigmoid(a)", "Sin(a)"]
COMPARISONS = ["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"]


@pytest.mark.parametrize(("kind", "calls"), [("float", FLOATS), ("int32", WHOLE)])
def test_every_element_lies_within_its_interval(kind, calls):
    dtype = np.dtype("float32" if kind == "float" else kind)
    extremes = [np.nan, np.inf, -np.inf, 3e38, 1e-40] if kind == "float" else [2**31 - 1, -(2**31)]
    bounded = 0
    for seed in range(60):
        rng, names, lines = random.Random(seed), ["x", "k", "w"], ["c = Less(x, k)"]
        for i in range(6):
            a, b = rng.choices(names, k=2)
            lines.append(
                f"t{i} = "
                + rng.choice(calls).replace("(a", f"({a}").replace(",a,", f",{a},").replace("b)", f"{b})")
            )
            lines.append(f"c{i} = {rng.choice(COMPARISONS)}(t{i}, {a})")
            names.append(f"t{i}")
        numbers = {"k": [2, 3, 5, 7], "w": rng.choices([-70000, -1, 0, 1, 9, 50000], k=4)}
        weights = {name: np.array(each, dtype).reshape(2, 2) for name, each in numbers.items()}
        outputs = ", ".join(f"{kind}[2,2] t{i}, bool[2,2] c{i}" for i in range(6))
        model = parse(
            f"g ({kind}[2,2] x) => ({outputs}) {{ {' '.join(lines)} }}", weights=weights | {"gain": (2,)}
        )
        onnx.checker.check_model(model)
        found = list(map(interval_of, passlens.optimize(model, stop_after=0).trace.graph.main.outputs))
        bounded += sum(each.reach < 1e9 for each in found[::2])
        x = np.array(rng.choices([0, 1, -3, *extremes], k=4), dtype).reshape(2, 2)
        for interval, array in zip(found, run(model, {"x": x}), strict=True):
            known = array[~np.isnan(array)].astype(float)
            assert interval.may_be_nan or known.size == array.size, (seed, lines)
            assert (interval.low - 1e-6 <= known).all() and (known <= interval.high + 1e-6).all(), (
                seed,
                lines,
            )
    assert bounded > 60
