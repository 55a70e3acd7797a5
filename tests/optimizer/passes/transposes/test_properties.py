import itertools
import math
import random

import pytest

from tests.harness import optimized, seeded
from tests.optimizer.passes.transposes.random_graphs import random_model


@seeded(90, fires="permute_region merge_transposes merge_across_reshapes transpose_to_reshape")
def test_every_step_keeps_the_outputs(seed):
    model = random_model(seed, nodes=18, opset=(11, 13, 18)[seed % 3], dynamic=seed % 5 < 2)
    passes = ["transposes"] if seed % 2 else None
    result = optimized(model, every_step=True, atol=2e-4, aggressive=seed % 4 < 2, passes=passes)
    before, *_, after = result.trace.totals() * 2
    assert after.transpose_bytes <= before.transpose_bytes
    return result


def small_region(seed):
    """ONNX text for a few operators between Transposes, and the cheapest placement by trying all.

    Tensors are [rows, 2, 3] inside. Those that come or go through a Transpose are [3, rows, 2] outside.
    """
    rng = random.Random(seed)
    rows, readers, made_outside = {}, {}, {}
    inputs, outputs, lines, operators = [], [], [], []

    def declared(name, size, moved):
        return f"float[3,{size},2] {name}" if moved else f"float[{size},2,3] {name}"

    for i in range(rng.randint(2, 3)):
        name, moved = f"t{i}", rng.random() < 0.6
        rows[name], readers[name], made_outside[name] = rng.randint(2, 5), [], moved
        inputs.append(declared(f"x{i}" if moved else name, rows[name], moved))
        lines += [f"{name} = Transpose<perm=[1,2,0]>(x{i})"] * moved
    for i in range(rng.randint(3, 7)):
        name = f"v{i}"
        unread = [each for each in rows if not readers[each]]
        a, b = rng.choice(unread or list(rows)), rng.choice(list(rows))
        text, size, operands = rng.choice(
            [
                (f"Concat<axis=0>({a}, {b})", rows[a] + rows[b], [a, b]),
                (f"Tanh({a})", rows[a], [a]),
                (f"ReduceMax<axes=[0]>({a})", 1, [a]),
            ]
        )
        lines.append(f"{name} = {text}")
        for operand in operands:
            readers[operand].append(name)
        rows[name], readers[name] = size, []
        operators.append(name)
    for name in rows:
        if not readers[name] or (name in operators and rng.random() < 0.3):
            moved = name not in operators or rng.random() < 0.6
            readers[name].append(moved)
            outputs.append(declared(f"y{name}" if moved else name, rows[name], moved))
            lines += [f"y{name} = Transpose<perm=[2,0,1]>({name})"] * moved

    cheapest = (math.inf, 0)
    for choice in itertools.product([False, True], repeat=len(operators)):
        moves = {**made_outside, **dict(zip(operators, choice, strict=True)), False: False, True: True}
        paid = [24 * rows[name] for name in rows if any(moves[r] != moves[name] for r in readers[name])]
        cheapest = min(cheapest, (sum(paid), len(paid)))
    return f"g ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {chr(10).join(lines)} }}", cheapest


@pytest.mark.parametrize("seed", range(80))
def test_placement_costs_what_brute_force_finds(seed):
    text, cheapest = small_region(seed)
    after = optimized(text, opset=17, passes=["transposes"]).trace.totals()[-1]
    assert (after.transpose_bytes, after.transposes) == cheapest
