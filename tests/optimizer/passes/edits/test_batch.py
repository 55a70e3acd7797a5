"""`--batch`: a batch gives what its samples give one by one, or the node that prevents it is named."""

import random

import numpy as np
import onnx
import pytest

import passlens
from optimizer.debug.verify.comparison import verify_result
from optimizer.run import editing
from tests.harness import faults, ops, parse, random_feeds, reasons, run


@pytest.fixture(autouse=True)
def without_a_child_process(monkeypatch):
    """The tests run each result themselves."""
    monkeypatch.setattr(editing, "_runtime_fault", lambda *_: None)


def ints(**arrays):
    return {name: np.array(values, np.int64) for name, values in arrays.items()}


def shapes(infos):
    return [[d.dim_param or d.dim_value for d in info.type.tensor_type.shape.dim] for info in infos]


def batched(text, weights=None, axes=None, opset=18, sizes=None, wishes=("n", 3), **options):
    """The result for a dynamic batch, once three old batches, joined on `axes`, give what each gave."""
    model, axes = parse(text, opset, weights), axes or {}
    samples = [random_feeds(model, {"s": 5, **(sizes or {})}, seed) for seed in range(3)]
    olds = [run(model, feeds) for feeds in samples]
    joined = {
        name: first
        if axes.get(name, 0) is None
        else np.concatenate([f[name] for f in samples], axes.get(name, 0))
        for name, first in samples[0].items()
    }
    old = next(array.shape[axes.get(name, 0)] for name, array in samples[0].items())
    results = [passlens.optimize(model, batch=w if w == "n" else w * old, **options) for w in wishes]
    for result in results:
        assert not faults(result)
        for after in (result.model_at(1), result.model):
            onnx.checker.check_model(after, full_check=True)
            for slot, (info, got) in enumerate(zip(model.graph.output, run(after, joined), strict=True)):
                axis, parts = axes.get(info.name, 0), [outputs[slot] for outputs in olds]
                want = np.stack(parts) if axis == "new" else np.concatenate(parts, axis)
                assert got.shape == want.shape
                np.testing.assert_allclose(got, want, atol=1e-4 * max(1, np.abs(want).max()))
    return results[0]


ATTENTION = """g (float[{b},5,6] x, float[{b},5] mask) => (float[{b},5,6] y) {{
    rows = Reshape(x, flat)
    dense = Gemm(rows, w, bias)
    split = Reshape(dense, heads)
    turned = Transpose<perm=[0,2,1,3]>(split)
    q = Reshape(turned, merged)
    k = Transpose<perm=[0,2,1]>(q)
    scores = MatMul(q, k)
    apart = Reshape(scores, square)
    wide = Reshape(mask, keys)
    masked = Add(apart, wide)
    p = Softmax(masked)
    mixed = MatMul(p, turned)
    back = Transpose<perm=[0,2,1,3]>(mixed)
    y = Reshape(back, whole)
}}"""


@pytest.mark.parametrize("b", [1, 2])
def test_follows_a_batch_that_is_merged_with_rows_and_heads(b):
    sizes = ints(
        flat=[5 * b, 6], heads=[b, 5, 2, 3], merged=[2 * b, 5, 3], square=[b, 2, 5, 5], keys=[b, 1, 1, 5]
    )
    result = batched(ATTENTION.format(b=b), {"w": (6, 6), "bias": (6,), **sizes, **ints(whole=[b, 5, 6])})
    assert shapes(result.model.graph.output) == [["n", 5, 6]]
    assert "Shape" not in ops(result)


@pytest.mark.parametrize("heads", [[5, 2, 3], [5, 1, 2, 3]])
def test_finds_the_batch_behind_a_transpose_that_became_a_reshape(heads):
    perm = [1, 0, 2] if len(heads) == 3 else [1, 2, 0, 3]
    swap = [0, 2, 1] if len(heads) == 3 else [0, 1, 3, 2]
    text = f"""g (float[1,5,6] x) => (float[1,2,5,5] y) {{
        first = Reshape(x, time_major)
        rows = Reshape(first, flat)
        dense = Gemm(rows, w)
        split = Reshape(dense, heads)
        q = Transpose<perm={perm}>(split)
        k = Transpose<perm={swap}>(q)
        scores = MatMul(q, k)
        y = Reshape(scores, whole)
    }}"""
    batched(text, {"w": (6, 6), **ints(time_major=[5, 1, 6], flat=[5, 6], heads=heads, whole=[1, 2, 5, 5])})


def test_attention_without_a_batch_axis_gets_one():
    text = """g (float[1,5,6] x) => (float[1,5,6] y) {
        q = Reshape(x, flat)
        k = Transpose(q)
        scores = MatMul(q, k)
        p = Softmax(scores)
        mixed = MatMul(p, q)
        y = Reshape(mixed, whole)
    }"""
    batched(text, ints(flat=[5, 6], whole=[1, 5, 6]))


@pytest.mark.parametrize("b", [1, 2])
def test_repeats_what_a_simplifier_baked_at_the_old_batch(b):
    rng = np.random.default_rng(0)
    token, windows = (np.tile(rng.random(s, np.float32), (b, 1, 1)) for s in [(1, 1, 4), (2, 3, 4)])
    text = f"""g (float[{b},5,4] x) => (float[{2 * b},3,4] y) {{
        all = Concat<axis=1>(token, x)
        parts = Reshape(all, shape)
        y = Add(parts, windows)
    }}"""
    batched(text, {"token": token, "windows": windows, **ints(shape=[2 * b, 3, 4])})


@pytest.mark.parametrize("b", [1, 2])
@pytest.mark.parametrize(
    ("body", "result", "constants"),
    [
        ("y = Resize<mode=\"linear\">(x, , , c)", "2,8,8", lambda b: {"c": [b, 2, 8, 8]}),
        ("y = Slice(x, c, d)", "1,4,4", lambda b: {"c": [0, 1], "d": [b, 2]}),
        ("t = Unsqueeze(x, c)\ny = Expand(t, d)", "3,2,4,4", lambda b: {"c": [1], "d": [b, 3, 2, 4, 4]}),
        ("y = Tile(x, c)", "4,4,4", lambda b: {"c": [1, 2, 1, 1]}),
        ("y = Flatten(x)", "32", lambda b: {}),
        ("y = Pad(x, c)", "2,5,6", lambda b: {"c": [0, 0, 1, 1, 0, 0, 0, 1]}),
        ("y = Gather<axis=1>(x, c)", "4,4", lambda b: {"c": 1}),
        ("t, u = Split<axis=1>(x, c)\ny = Mul(t, u)", "1,4,4", lambda b: {"c": [1, 1]}),
        ("t = Concat<axis=0>(x, x)\nu = Relu(t)\nv, w = Split(u, c)\ny = Add(v, w)", "2,4,4",
         lambda b: {"c": [b, b]}),
        ("t = Tile(x, c)\ny = Slice(t, d, e)", "2,4,4",
         lambda b: {"c": [2, 1, 1, 1], "d": [b], "e": [2 * b]}),
        ("t = Shape(x)\nu = ConstantOfShape(t)\ny = Concat<axis=1>(x, u)", "4,4,4", lambda b: {}),
        ("t = Size(x)\nu = Cast<to=1>(t)\ny = Div(x, u)", "2,4,4", lambda b: {}),
        ("y = Einsum<equation=\"bcij,bcjk->bik\">(x, x)", "4,4", lambda b: {}),
        ("t = Transpose<perm=[1,2,0,3]>(x)\nu = Reshape(t, c)\nv = Softmax(u)\nw = Reshape(v, d)\n"
         "y = Transpose<perm=[2,0,1,3]>(w)", "2,4,4", lambda b: {"c": [-1, 4], "d": [2, 4, b, 4]}),
        ("y = GatherND(x, c)", "3,4,4", lambda b: {"c": [[[i, j] for j in (1, 0, 1)] for i in range(b)]}),
        ("t = Flatten<axis=2>(x)\ny = Gather(t, c)", "1,16",
         lambda b: {"c": [[2 * i + 1] for i in range(b)]}),
    ],
)  # fmt: skip
def test_operators_with_sizes_or_indices(b, body, result, constants):
    batched(f"g (float[{b},2,4,4] x) => (float[{b},{result}] y) {{ {body} }}", ints(**constants(b)))


def test_an_assignment_to_a_slice():
    text = """g (float[1,3,4] x) => (float[1,3,4] y) {
        part = Slice(x, zero, one, one)
        new = Sigmoid(part)
        y = ScatterND(x, places, new)
    }"""
    batched(text, ints(zero=[0], one=[1], places=[[[0, 2]]]))


def test_each_sample_gathers_by_its_own_indices():
    text = """g (float[1,5,4] x, float[1,5] scores) => (float[1,4] y) {
        best = ArgMax<axis=1, keepdims=0>(scores)
        rows = Flatten<axis=2>(x)
        y = Gather(rows, best)
    }"""
    batched(text)


def test_a_squeeze_of_everything_keeps_the_batch():
    text = """g (float[1,4,1,1] x) => (float[3] y) {
        t = Squeeze(x)
        u = MatMul(t, w)
        y = Softmax<axis=0>(u)
    }"""
    assert shapes(batched(text, {"w": (4, 3)}, {"y": "new"}).model.graph.output) == [["n", 3]]


@pytest.mark.parametrize("b", [1, 2])
@pytest.mark.parametrize("is_fed", [True, False])
def test_recurrent_states(b, is_fed):
    text = f"""g (float[{b},5,4] x{f", float[1,{b},3] h" * is_fed}) => (float[1,{b},3] last) {{
        t = Transpose<perm=[1,0,2]>(x)
        all, last = GRU<hidden_size=3>(t, w, r, , , h)
    }}"""
    state = {} if is_fed else {"h": np.ones((1, b, 3), np.float32)}
    batched(text, {"w": (1, 9, 4), "r": (1, 9, 3), **state}, {"h": 1, "last": 1})


@pytest.mark.parametrize("length", [5, "s"])
def test_an_input_whose_sequence_comes_first(length):
    text = f"g (float[{length},1,4] x) => (float[{length},1,1,3] y) {{ y = RNN<hidden_size=3>(x, w, r) }}"
    result = batched(text, {"w": (1, 3, 4), "r": (1, 3, 3)}, {"x": 1, "y": 2})
    assert shapes(result.model.graph.input) == [[length, "n", 4]]


@pytest.mark.parametrize("b", [1, 2])
def test_other_sizes_stay_dynamic(b):
    text = f"""g (float[{b},s,6] x) => (float[{b},?,3] y) {{
        length = Shape<start=1, end=2>(x)
        shape = Concat<axis=0>(batch, length, three)
        filling = Expand(token, shape)
        rows = Reshape(x, flat)
        halves = Reshape(rows, wide)
        y = Concat<axis=1>(filling, halves)
    }}"""
    weights = {"token": (1, 1, 3), **ints(batch=[b], three=[3], flat=[-1, 3], wide=[b, -1, 3])}
    assert shapes(batched(text, weights).model.graph.output) == [["n", 0, 3]]


def test_mends_a_dynamic_batch_whose_reshape_assumes_one_sample():
    text = "g (float[b,2,3] x) => (float[1,6] y) { y = Reshape(x, shape) }"
    batched(text, ints(shape=[1, -1]), sizes={"b": 1})


def test_a_first_axis_of_another_name_is_the_batch_only_where_it_can_be():
    text = """g (float[a,4] x, float[b,4] z, float[k,4] w) => (float[a,k] y) {{
        s = Add(x, {})
        y = Gemm<transB=1>(s, {})
    }}"""
    apart = passlens.optimize(parse(text.format("x", "w")), batch="n")
    assert shapes(apart.model.graph.input) == [["n", 4], ["b", 4], ["k", 4]]  # the second is not read
    joined = passlens.optimize(parse(text.format("z", "c"), weights={"c": (2, 4)}), batch="n")
    assert shapes(joined.model.graph.input) == [["n", 4], ["n", 4], ["k", 4]]


def test_an_input_without_a_batch_stays_as_it_is():
    text = "g (float[1,4] x, float[1] a, float[4] b) => (float[1,4] y) { t = Mul(x, a)\ny = Add(t, b) }"
    result = passlens.optimize(parse(text), batch=5)
    assert shapes(result.model.graph.input) == [[5, 4], [1], [4]]


def test_follows_the_batch_through_both_branches():
    text = """g (float[1,2,3] x, bool wide) => (float[1,6] y) {
        y = If(wide) <
            then_branch = a () => (float[1,6] p) { p = Reshape(x, shape) },
            else_branch = b () => (float[1,6] q) { q = Identity(fixed) }>
    }"""
    model = parse(text, weights={"fixed": (1, 6), **ints(shape=[1, 6])})
    result, x = passlens.optimize(model, batch="n"), np.ones((3, 2, 3), np.float32)
    onnx.checker.check_model(result.model, full_check=True)
    for wide in (np.array(True), np.array(False)):
        (one,) = run(model, {"x": x[:1], "wide": wide})
        np.testing.assert_array_equal(run(result.model, {"x": x, "wide": wide})[0], np.tile(one, (3, 1)))


def test_a_node_that_nothing_reads_is_no_obstacle():
    text = "g (float[1,2,3] x) => (float[1,2,3] y) { t = Reshape(x, shape) u = ReduceSum(t) y = Relu(x) }"
    batched(text, ints(shape=[1, 6]))


def test_a_batch_can_shrink():
    model = parse(
        "g (float[4,2,3] x) => (float[8,3] y) { y = Reshape(x, shape) }", weights=ints(shape=[8, 3])
    )
    assert shapes(passlens.optimize(model, batch=1).model.graph.output) == [[2, 3]]
    assert "changes nothing" in reasons(passlens.optimize(model, batch=4))


@pytest.mark.parametrize("b", [1, 2])
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("[culprit] y = ReduceMean(x, zero)", "would mix"),
        ("[culprit] y = ReduceSum(x)", "would mix"),
        ("[culprit] y = Softmax<axis=0>(x)", "would mix"),
        ("[culprit] y = LayerNormalization<axis=0>(x, scale)", "would mix"),
        ("t = Reshape(x, rows)\n[culprit] y = ReduceMean(t, zero)", "would mix"),
        ("t = Reshape(x, ones)\n[culprit] y = ReduceMax(t, zero)", "would mix"),
        ("t = Transpose<perm=[1,0,2]>(x)\n[culprit] y = Softmax<axis=1>(t)", "would mix"),
        ("t = Flatten(x)\nu = Transpose(t)\n[culprit] y = MatMul(t, u)", "would mix"),
        ("t = Flatten(x)\n[culprit] y = Gemm<transA=1>(t, t)", "would mix"),
        ("[culprit] y = Gather(x, first)", "would mix"),
        ("[culprit] y = CumSum(x, first)", "would mix"),
        ("[culprit] y = Pad(x, pads)", "would mix"),
        ("[culprit] t, u, v = DynamicQuantizeLinear(x)\ny = Cast<to=1>(t)", "one scale from the whole batch"),
        ("[culprit] t = NonZero(x)\ny = Cast<to=1>(t)", "cannot be followed"),
        ("[culprit] t = RandomNormal<shape=[4]>()\ny = Add(x, t)", "random numbers"),
    ],
)
def test_names_the_node_that_prevents_it(b, body, cause):
    constants = ints(zero=[0], first=0, rows=[-1, 4], ones=[b, 1, 12], pads=[1, 0, 0, 0, 0, 0])
    model = parse(f"g (float[{b},3,4] x) => (float y) {{ {body} }}", weights={"scale": (4,), **constants})
    with pytest.raises(passlens.InputError, match=f"--batch n: the .* `culprit` .*{cause}"):
        passlens.optimize(model, batch="n")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("[culprit] y = Add(x, each)", "may differ between the 4 samples"),
        ("[culprit] y = Reshape(x, shape)", "spreads the batch"),
        ("[culprit] y = Gather(x, order)", "would mix"),
        ("[culprit] y = Slice(x, zero, two)", "would mix"),
    ],
)
def test_refuses_what_treats_the_samples_differently(body, cause):
    weights = {"each": (4, 3), **ints(shape=[2, 6], order=[1, 0, 2, 3], zero=[0], two=[2])}
    with pytest.raises(passlens.InputError, match=f"`culprit` .*{cause}"):
        passlens.optimize(parse(f"g (float[4,3] x) => (float y) {{ {body} }}", weights=weights), batch=8)


def test_the_check_sees_samples_that_mix(monkeypatch):
    from optimizer.passes.edits.batch import parallel

    model = parse("g (float[1,4] x) => (float[1,4] y) { y = Softmax<axis=0>(x) }")
    monkeypatch.setitem(parallel._FINDERS, "Softmax", parallel._FINDERS["Relu"])
    verdict = verify_result(passlens.optimize(model, batch="n"))
    assert verdict.status == 1 and "its samples one by one" in verdict.headline


def random_chain(seed, b):
    """Reshapes, Transposes and nodes along an axis, any of which may mix the samples."""
    rng, shape, lines, constants = random.Random(seed), [b, 2, 3, 4], [], {}
    for i in range(5):
        source, axis, kind = f"t{i}", rng.randrange(len(shape)), rng.randrange(6)
        if kind < 2:
            factors = [f for size in shape for f in {4: [2, 2], 6: [2, 3], 12: [3, 4]}.get(size, [size])]
            shape = [factors[0]]
            for factor in factors[1:]:
                shape[-1:] = [shape[-1] * factor] if rng.random() < 0.4 else [shape[-1], factor]
            shape.insert(rng.randrange(len(shape) + 1), 1) if rng.random() < 0.3 else None
            call, constants[f"c{i}"] = f"Reshape({source}, c{i})", np.array(shape, np.int64)
        elif kind == 2:
            perm = rng.sample(range(len(shape)), len(shape))
            call, shape = f"Transpose<perm={perm}>({source})", [shape[each] for each in perm]
        elif kind == 3:
            call = f"Softmax<axis={axis}>({source})"
        elif kind == 4:
            call, constants[f"c{i}"] = f"Mul({source}, c{i})", (shape[axis], *[1] * (len(shape) - axis - 1))
        else:
            call, shape[axis] = f"Concat<axis={axis}>({source}, {source})", 2 * shape[axis]
        lines.append(f"t{i + 1} = {call}")
    return parse(
        f"g (float[{b},2,3,4] t0) => (float{shape} t5) {{ {chr(10).join(lines)} }}", weights=constants
    )


@pytest.mark.parametrize("b", [1, 2])
def test_whatever_is_accepted_keeps_the_samples_apart(b):
    accepted = 0
    for seed in range(40):
        model = random_chain(seed, b)
        try:
            result = passlens.optimize(model, batch="n", passes=[])
        except passlens.InputError as error:
            assert " `" in str(error) and "invalid" not in str(error) and "raised" not in str(error)
            continue
        accepted += 1
        x, place = (
            np.random.default_rng(seed).random((3, 2, 3, 4), np.float32),
            result.steps[0].details["batch"],
        )
        (got,), place = run(result.model, {"t0": x}), place["outputs"][0]
        for i in range(3):
            (want,) = run(model, {"t0": x[[i] * b]})
            before = int(np.prod(want.shape[: place["axis"]])) * place["outer"]
            np.testing.assert_allclose(
                got.reshape(before, 3, -1)[:, i], want.reshape(before, b, -1)[:, 0], 1e-5
            )
    assert accepted > 15
