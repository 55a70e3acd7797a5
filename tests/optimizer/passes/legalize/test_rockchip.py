"""The rewrites that `--target rknn` needs. None of this runs Rockchip's compiler."""

import itertools

import numpy as np
import pytest

from tests.harness import attribute, ops, optimized, reasons


def for_rknn(shape, body, rank=None, kind="float", opset=18, atol=1e-5, **weights):
    sizes = ",".join("?" * (rank or len(shape)))
    text = f"g ({kind}{list(shape)} x) => ({kind}[{sizes}] y) {{ {body} }}"
    arrays = {name: each if isinstance(each, tuple) else np.asarray(each) for name, each in weights.items()}
    return optimized(text, opset=opset, weights=arrays, atol=atol, target="rknn", every_step=True)


@pytest.mark.parametrize(
    ("channels", "mode", "pads", "expected"),
    [
        (12, "constant", [0, 0, 0, 0, 0, 4, 0, 0], ["Concat"]),
        (16, "constant", [0, 1, 2, 0, 0, 3, 0, 1], ["Pad", "Concat"]),
        (16, "constant", [0, 0, 0, 0, 0, 4, 0, 0], ["Pad"]),
        (24, "constant", [0, 0, 0, 0, 0, 4, 0, 0], ["Concat"]),  # an int8 build would leave it to the CPU
        (12, "constant", [0, 0, 1, 1, 0, 0, 1, 1], ["Pad"]),
        (12, "reflect", [0, 2, 1, 0, 0, 3, 2, 0], ["Pad", "Gather"]),
        (12, "edge", [0, 20, 0, 0, 0, 1, 0, 0], ["Gather"]),
        (12, "wrap", [0, 0, 1, 2, 0, 0, 3, 1], ["Gather", "Gather"]),
    ],
)
def test_pads_by_parts_only_what_is_refused(channels, mode, pads, expected):
    result = for_rknn(
        [2, channels, 5, 6], f'y = Pad<mode="{mode}">(x, p, v)', opset=19, p=pads, v=np.float32(1.5)
    )
    assert ops(result) == expected


def test_pads_by_parts_with_attributes_and_axes():
    old = for_rknn([1, 3, 4, 5], "y = Pad<pads=[0,1,1,0,0,1,0,2], value=2.0>(x)", opset=10)
    new = for_rknn([1, 3, 4, 5], "y = Pad(x, p, , a)", p=[1, 2, 0, 1], a=[-1, 1])
    assert ops(old) == ops(new) == ["Pad", "Concat"]


def test_keeps_a_pad_that_also_crops():
    result = for_rknn([1, 3, 4, 5], "y = Pad(x, p)", p=[0, 0, -1, 0, 0, 2, 0, 0])
    assert ops(result) == ["Pad"]
    assert "also crops" in reasons(result)


def test_takes_the_channels_out_of_a_pad_before_a_roll():
    body = "p = Pad(x, w)  a, b = Split<axis=1>(p, parts)  y = Concat<axis=1>(b, a)"
    result = for_rknn([1, 8, 9, 4], body, w=[0, 0, 0, 0, 0, 6, 5, 0], parts=[3, 11])
    assert ops(result) == ["Pad", "Concat", "Split", "Concat"]


@pytest.mark.parametrize(
    "window",
    [
        "kernel_shape=[3,3], pads=[1,1,1,1]",
        "kernel_shape=[3,2], pads=[0,1,2,0], strides=[2,1]",
        'kernel_shape=[4,3], auto_pad="SAME_UPPER", strides=[2,2]',
        'kernel_shape=[4,2], auto_pad="SAME_LOWER"',
        "kernel_shape=[3,2], strides=[2,2], ceil_mode=1",
        "kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1",
    ],
)
def test_counts_the_padding_of_an_average(window):
    result = for_rknn([2, 3, 8, 9], f"y = AveragePool<{window}>(x)")
    assert ops(result) == ["AveragePool", "Mul"]
    assert attribute(result, "count_include_pad") == 1


def test_keeps_an_average_whose_overhang_runtimes_count_differently():
    window = "kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1, count_include_pad=1"
    result = for_rknn([1, 2, 8, 8], f"y = AveragePool<{window}>(x)")
    assert ops(result) == ["AveragePool"]
    assert "runtimes differ" in reasons(result)


@pytest.mark.parametrize(
    ("starts", "ends", "steps", "expected"),
    [
        ([1, 0], [99, 99], [2, 3], ["Gather", "Gather"]),
        ([1, -1], [4, -99], [1, -1], ["Slice", "Gather"]),
        ([1, 2], [4, 5], [1, 1], ["Slice"]),
    ],
)
def test_gathers_what_a_slice_steps_through(starts, ends, steps, expected):
    result = for_rknn([2, 6, 7], "y = Slice(x, s, e, a, t)", s=starts, e=ends, a=[1, -1], t=steps)
    assert ops(result) == expected


@pytest.mark.parametrize(
    ("order", "width", "expected"),
    [("a, b, c, d", 8, ["Slice"] * 6), ("a, b, c, d", 6, ["Slice"] * 4), ("a, c, b, d", 8, ["Gather"] * 6)],
)
def test_writes_a_focus_layer_as_the_compiler_fuses_it(order, width, expected):
    body = f"""
        even = Slice(x, zero, end, rows, two)    odd = Slice(x, one, end, rows, two)
        a = Slice(even, zero, end, columns, two)  b = Slice(odd, zero, end, columns, two)
        c = Slice(even, one, end, columns, two)   d = Slice(odd, one, end, columns, two)
        y = Concat<axis=1>({order})"""
    result = for_rknn([1, 3, 8, width], body, zero=[0], one=[1], two=[2], end=[99], rows=[2], columns=[3])
    assert ops(result) == [*expected, "Concat"]


@pytest.mark.parametrize(
    ("mode", "mapping", "opset"),
    list(itertools.product(["linear", "cubic"], ["align_corners", "half_pixel", "asymmetric"], [11, 18])),
)
def test_resizes_with_gathers(mode, mapping, opset):
    resize = f'Resize<mode="{mode}", coordinate_transformation_mode="{mapping}">'
    none = np.zeros(0, np.float32)
    for operands, given in (("s", np.float32([1, 1, 1.7, 0.6])), ("none, s", [2, 3, 9, 7])):
        result = for_rknn([2, 3, 5, 7], f"y = {resize}(x, none, {operands})", opset=opset, s=given, none=none)
        assert set(ops(result)) == {"Gather", "Mul", "Add"}


def test_keeps_a_resize_that_is_taken_or_that_filters():
    doubled = for_rknn([1, 2, 4, 4], 'y = Resize<mode="linear">(x, , s)', s=np.float32([1, 1, 2, 2]))
    filtered = for_rknn([1, 2, 9, 9], 'y = Resize<mode="linear", antialias=1>(x, , , s)', s=[1, 2, 4, 4])
    assert ops(doubled) == ops(filtered) == ["Resize"]
    assert "filters" in reasons(filtered)


def test_writes_min_as_max():
    assert ops(for_rknn([2, 5], "y = Min(x, c)", c=(5,))) == ["Neg", "Max", "Neg"]


@pytest.mark.parametrize(
    ("op", "axes", "keep"), list(itertools.product(["Max", "Min"], [[1], [2, 3], [-1], [1, 3]], [0, 1]))
)
def test_reduces_with_a_max_pool(op, axes, keep):
    rank = 4 if keep else 4 - len(axes)
    result = for_rknn([2, 3, 4, 5], f"y = Reduce{op}<keepdims={keep}>(x, a)", rank, a=axes)
    assert "MaxPool" in ops(result)
    assert f"Reduce{op}" not in ops(result)


def test_pools_no_batch():
    result = for_rknn([2, 3, 4, 5], "y = ReduceMax(x, a)", a=[0, 2])
    assert ops(result) == ["ReduceMax"]
    assert "not the batch" in reasons(result)


GELUS = [
    "d = Div(x, root)  e = Erf(d)  g = Add(e, one)  h = Mul(x, half)  y = Mul(h, g)",
    "d = Mul(inverse, x)  e = Erf(d)  g = Add(one, e)  p = Mul(x, g)  y = Mul(p, half)",
    "d = Mul(x, inverse)  e = Erf(d)  g = Add(e, one)  h = Mul(g, half)  y = Mul(x, h)",
]


@pytest.mark.parametrize("body", GELUS)
@pytest.mark.parametrize(("kind", "number"), [("float", np.float32), ("float16", np.float16)])
def test_spells_gelu_as_the_compiler_fuses_it(body, kind, number):
    numbers = {"root": 2**0.5, "inverse": 0.5**0.5, "one": 1, "half": 0.5}
    used = {name: number(each) for name, each in numbers.items() if name in body}
    result = for_rknn([3, 8], body, kind=kind, atol=2e-3 if kind == "float16" else 1e-6, **used)
    cast = ["Cast"] * (kind == "float16")
    assert ops(result) == [*cast, "Div", "Erf", "Add", "Mul", "Mul", *cast]


def test_keeps_an_erf_that_is_no_gelu():
    numbers = {"root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.4)}
    result = for_rknn([3, 8], GELUS[0], **numbers)
    assert "respell_gelu" not in [step.rule for step in result.steps]
    assert "Erf is taken only inside" in reasons(result)


@pytest.mark.parametrize(("last", "expected"), [("Reciprocal(r)", ["Pow"]), ("Div(c, r)", ["Pow", "Mul"])])
def test_writes_an_inverse_root_as_a_power(last, expected):
    result = for_rknn([2, 5], f"a = Max(x, c)  r = Sqrt(a)  y = {last}", c=np.float32(3))
    assert ops(result) == ["Max", *expected]


def test_keeps_an_inverse_root_of_what_may_be_negative():
    result = for_rknn([2, 5], "r = Sqrt(x)  y = Reciprocal(r)")
    assert "Pow" not in ops(result)
    assert "a root and a power differ" in reasons(result)


def test_keeps_the_root_that_a_tensor_is_divided_by():
    assert ops(for_rknn([2, 5], "a = Sigmoid(x)  r = Sqrt(a)  y = Div(x, r)")) == ["Sigmoid", "Sqrt", "Div"]


@pytest.mark.parametrize(("batch", "axis"), [(1, 1), (2, 1), (2, -1)])
def test_splits_a_batch_from_a_conv_at_rank_4(batch, axis):
    body = f"c = Conv(x, w)  r = Reshape(c, s)  a, b = Split<axis={axis}, num_outputs=2>(r)  y = Sub(a, b)"
    result = for_rknn([batch, 3, 2, 5], body, 3, w=(4, 3, 1, 1), s=[batch, 4, 10])
    (split,) = (node for node in result.trace.graph.nodes() if node.op == "Split")
    assert split.output.rank == (3 if batch == 1 else 4)


@pytest.mark.parametrize(("scaled", "first"), [("Div(a, root)", "gate"), ("Neg(a)", "a")])
def test_puts_a_half_quantized_factor_second(scaled, first):
    body = f"""
        q = QuantizeLinear(x, s, z)  a = DequantizeLinear(q, s, z)  d = {scaled}  t = Tanh(d)
        r = QuantizeLinear(t, s, z)  gate = DequantizeLinear(r, s, z)  y = Mul(a, gate)"""
    result = for_rknn([2, 8], body, s=np.float32(0.03), z=np.int8(0), root=np.float32(1.4))
    assert result.model.graph.node[-1].input[0] == first


def test_stores_pads_in_the_typed_field():
    result = for_rknn([1, 8, 4, 4], "i = Identity(x)  y = Pad(i, p)", p=[0, 0, 1, 1, 0, 0, 1, 1])
    (pads,) = result.model.graph.initializer
    assert list(pads.int64_data) == [0, 0, 1, 1, 0, 0, 1, 1]
    assert not pads.raw_data
    assert result.model_at(0).graph.initializer[0].raw_data


def test_lists_the_work_of_the_cpu_together():
    body = "a = Exp(x)  b = Tanh(a)  c = Sin(x)  d = Relu(c)  y = Add(b, d)"
    assert ops(for_rknn([2, 8], body)) == ["Exp", "Sin", "Tanh", "Relu", "Add"]


def test_splits_slices_of_a_batch_from_a_conv_at_rank_4():
    body = """c = Conv(x, w)  r = Reshape(c, s)
        a = Slice(r, zero, two, one)  b = Slice(r, two, four, one)  y = Sub(a, b)"""
    result = for_rknn(
        [2, 3, 2, 5], body, 3, w=(4, 3, 1, 1), s=[2, 4, 10], zero=[0], one=[1], two=[2], four=[4]
    )
    assert [node.output.rank for node in result.trace.graph.nodes() if node.op in ("Split", "Slice")] == [4]


@pytest.mark.parametrize(("size", "op"), [(2, "Gather"), (3, "Gather"), (6, "Transpose")])
def test_gathers_small_blocks_into_channels(size, op):
    assert op in ops(for_rknn([1, 2, 12, 18], f"y = SpaceToDepth<blocksize={size}>(x)"))


ROTATED = "a = Mul(x, cos)  t = Tanh(x)  b = Mul(t, sin)  r = Add(a, b)  q = Mul(r, s)  y = MatMul(q, t)"


def test_scales_the_keys_in_place_of_rotated_queries():
    result = for_rknn([2, 4, 4], ROTATED, cos=(4, 4), sin=(4, 4), s=np.float32(0.25))
    (product,) = (node for node in result.trace.graph.nodes() if node.op == "MatMul")
    assert [value.producer.op for value in product.inputs] == ["Add", "Mul"]


def test_moves_no_scale_that_could_overflow():
    result = for_rknn([2, 4, 4], ROTATED, cos=(4, 4), sin=(4, 4), s=np.float32(1e6))
    assert "out of range" in reasons(result, "move_scale_across")


@pytest.mark.parametrize(
    ("shape", "filters", "window", "kernel"),
    [
        ([2, 3, 700], (4, 3, 128), "strides=[32]", 4),
        ([1, 4, 1, 1001], (6, 2, 1, 400), "strides=[1,160], pads=[0,200,0,200], group=2", 5),
        ([1, 1, 500], (2, 1, 128), "strides=[128], pads=[3,60]", 1),
        ([1, 1, 500], (2, 1, 128), "strides=[4]", 128),
        ([1, 1, 900], (2, 1, 128), "strides=[16], dilations=[2]", 128),
    ],
)
def test_deals_a_long_strided_window_out_to_channels(shape, filters, window, kernel):
    result = for_rknn(shape, f"y = Conv<{window}>(x, w, b)", w=filters, b=filters[:1])
    (conv,) = (node for node in result.trace.graph.nodes() if node.op == "Conv")
    assert conv.input(1).shape[-1] == kernel


@pytest.mark.parametrize(
    ("shape", "axes", "gain", "is_fused"),
    [
        ([2, 3, 2, 4, 5], [2, 3, 4], (1, 3, 2, 1, 1), True),
        ([2, 3, 4, 5], [2, 3], (3, 1, 1), True),
        ([2, 3, 4, 5], [1, 2], (5,), False),
    ],
)
def test_fuses_the_norm_of_each_group_as_keras_spells_it(shape, axes, gain, is_fused):
    body = """m = ReduceMean(x, axes)  d = Sub(x, m)  q = Mul(d, d)  v = ReduceMean(q, axes)  e = Add(v, eps)
        r = Sqrt(e)  i = Reciprocal(r)  k = Mul(i, gain)  a = Mul(x, k)  b = Mul(m, k)  c = Sub(bias, b)
        y = Add(a, c)"""
    result = for_rknn(shape, body, axes=axes, eps=np.float32(1e-3), gain=gain, bias=gain)
    assert ("InstanceNormalization" in ops(result)) == is_fused
    assert not {"Div", "Reciprocal"} & set(ops(result))


def test_leaves_a_layer_norm_of_an_old_opset_as_keras_spells_it():
    body = """m = ReduceMean<axes=[2]>(x)  d = Sub(x, m)  q = Mul(d, d)  v = ReduceMean<axes=[2]>(q)
        e = Add(v, eps)  r = Sqrt(e)  i = Reciprocal(r)  k = Mul(i, gain)  a = Mul(x, k)  b = Mul(m, k)
        c = Sub(bias, b)  y = Add(a, c)"""
    assert not for_rknn([1, 3, 8], body, opset=15, eps=np.float32(1e-3), gain=(8,), bias=(8,)).steps


def test_merges_no_transposes_into_one_that_moves_five_blocks():
    body = "t = Transpose<perm=[0,2,1,3,4]>(x)  y = Transpose<perm=[0,1,2,4,3]>(t)"
    assert ops(for_rknn([2, 3, 4, 5, 6], body)) == ["Transpose", "Transpose"]
    assert ops(for_rknn([1, 3, 4, 5, 6], body)) == ["Transpose"]


def test_mirrors_a_channels_last_input_with_a_gather():
    body = 'p = Pad<mode="reflect">(x, widths)  t = Transpose<perm=[0,3,1,2]>(p)  y = Conv(t, w)'
    result = for_rknn([1, 6, 7, 3], body, widths=[0, 1, 1, 0, 0, 1, 1, 0], w=(4, 3, 3, 3))
    assert "Gather" in ops(result)


def test_a_pad_of_open_sizes_that_lists_its_axes_is_judged():
    text = "g (float[N,3] x) => (float[?,?] y) <int64[2] p = {1,1}, int64[1] a = {0}> { y = Pad(x, p, , a) }"
    assert optimized(text, target="rknn").report()["target"]["after"]["on_cpu"] == 0
