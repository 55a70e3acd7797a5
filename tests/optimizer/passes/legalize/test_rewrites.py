"""Each rewrite, for a target that refuses just what it rewrites."""

import numpy as np
import pytest

from optimizer.passes.legalize import PASS
from tests.harness import ops, optimized, random_feeds, reasons, run
from tests.optimizer.passes.legalize.cases import X4, X5, X, model_of, refused

EDGES = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 1e-3, -1e-3, 0.5, -0.75, 3, -7, 11.5, 89, -89, 3e4, -6e4]
LSTM = {"w": (1, 8, 4), "r": (1, 8, 2)}
HIGH = "[ops.{op}]\nmax_rank = 3"


def case(rule, body, inputs=X, target="lacks = '{op}'", opset=18, **weights):
    op = body.rpartition("= ")[2].partition("(")[0].partition("<")[0]
    values = (rule, target.replace("{op}", op), (inputs, body, opset), weights)
    return pytest.param(*values, id=f"{rule}-{op}")


def lowered(body, inputs=X5, **more):
    return case("merge_axes", body, inputs, HIGH, **more)


def table(line):
    return "[ops.{op}]\n" + line


ELEMENTWISE = [
    case("sqrt_as_pow", "a = Mul(x, x) y = Sqrt(a)"),
    case("reciprocal_as_div", "Reciprocal(x)"),
    case("neg_by_factor", "Neg(x)"),
    case("sub_as_add", "a = Abs(x) y = Sub(x, a)"),
    case("abs_as_relus", "Abs(x)"),
    case("relu_as_max", "Relu(x)"),
    case("leak_as_relus", "LeakyRelu<alpha=0.2>(x)"),
    case("selu_as_elu", "Selu(x)"),
    case("sigmoid_by_exp", "Sigmoid(x)"),
    case("nan_by_equal", "IsNaN(x)"),
    case("inf_by_equal", "IsInf(x)", opset=20),
    case("inf_by_equal", "IsInf<detect_positive=0>(x)", opset=20),
    case("tan_as_quotient", "Tan(x)"),
    case("cosh_by_exp", "Cosh(x)"),
    case("sinh_by_tanh", "Sinh(x)", target="lacks = 'Sinh Cosh'"),
    case("asin_by_atan", "Asin(x)"),
    case("acos_by_atan", "Acos(x)"),
    *(
        case("write_out_definition", f"{op}(x)")
        for op in ["Softsign", "Softplus", "Mish", "HardSwish", "Elu"]
    ),
    case("write_out_definition", "Celu<alpha=2.0>(x)", opset=12),
    case("write_out_definition", "Shrink<bias=0.25>(x)", opset=11),
    case("write_out_definition", "HardSigmoid(x)", opset=13),
    case("write_out_definition", "ThresholdedRelu(x)"),
    case("write_out_definition", "Gelu(x)", opset=20),
    case("write_out_definition", 'Gelu<approximate="tanh">(x)', opset=20),
]
OTHERS = [
    case("mod_by_div", "Mod(x, n)", "int64[2,3] x", n=[-3]),
    case("state_defaults", "LayerNormalization(x, w)", X, table("fails_if = 'implicit_axis_or_epsilon'"),
         w=(4,)),
    case("drop_defaults", 'Conv(x, w, "")', X4, table("unless = 'empty_last_input'"), w=(3, 4, 1, 1)),
    case("drop_defaults", 'LSTM<hidden_size=2, activations=["Sigmoid","Tanh","Tanh"]>(x, w, r, "", n)', X,
         table("absent = 'activations sequence_lens'"), **LSTM, n=np.int32([2, 2, 2])),
    case("drop_defaults", "y, i = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(x)", X4,
         table("absent = 'Indices'\nonly.ceil_mode = 0")),
    case("drop_defaults", "Reshape<allowzero=1>(x, s)", X, table("only.allowzero = 0"), s=[6, 4]),
    case("pad_every_axis", 'Pad(x, p, "", a)', X, table("absent = 'axes'"), p=[1, 2], a=[-2]),
    case("widen_type", "Transpose<perm=[1,0]>(x)", "bool[2,3] x", table("types = 'int32'")),
    case("widen_type", "Where(c, x, v)", "bool[3] c, uint8[2,3] x, uint8[2,1] v", table("types = 'float32'")),
    case("widen_type", "Equal(x, v)", "bool[2,3] x, bool[3] v", table("types = 'int32'")),
    case("cast_in_two_steps", "Cast<to=9>(x)", "float16[2,3] x", table("unless = 'cast_in_one_step'")),
    lowered("Sqrt(x)"),
    lowered("Max(x, v)", f"{X5}, float[3,1,1,1] v"),
    lowered("Tanh(x)", "float[N,3,4,5,2] x"),
    lowered("ReduceL2<keepdims=0>(x, a)", a=[1, 2]),
    lowered("ReduceMean<axes=[-1]>(x)", opset=13),
    lowered("LogSoftmax<axis=2>(x)"),
    lowered("Softmax<axis=2>(x)", opset=11),
    lowered("ArgMax<axis=-2, keepdims=0>(x)"),
    lowered("y, z = TopK<axis=2>(x, k)", k=[2]),
    lowered("y, z = Split<axis=2>(x, s)", s=[1, 3]),
    lowered("Concat<axis=1>(x, x)"),
    lowered("CumSum(x, a)", a=2),
    lowered("y, z = LayerNormalization<axis=3>(x, g, b)", g=(5, 2), b=(5, 2)),
    lowered("InstanceNormalization(x, g, b)", g=(3,), b=(3,)),
    lowered("GlobalAveragePool(x)"),
    lowered("Gather<axis=2>(x, i)", i=[[0, 3], [-1, 1]]),
    lowered("GatherElements<axis=1>(x, i)", f"{X5}, int64[2,2,4,5,2] i"),
    lowered("Slice(x, b, e, a, s)", b=[3], e=[0], a=[2], s=[-2]),
    lowered('Pad<mode="reflect">(x, p)', p=[0, 0, 1, 0, 0, 0, 0, 2, 0, 0]),
    lowered("Tile(x, r)", r=[1, 1, 2, 1, 1]),
    lowered("Expand(x, s)", "float[2,3,1,5,2] x", s=[4, 1, 1]),
    lowered("MatMul(x, v)", f"{X5}, float[2,3,4,2,3] v"),
    case("merge_axes", "LayerNormalization<axis=1>(x, g)", X, table("unless = 'not_last_axis'"), g=(3, 4)),
    *(case("pool_in_two_steps", f"{op}<kernel_shape=[2,3,1], strides=[2,1,2], pads=[1,0,0,0,1,0]>(x)", X5,
           table("max_rank = 4")) for op in ["MaxPool", "AveragePool"]),
    case("pow_by_factors", "Pow(x, five)"),
    case("pow_by_factors", "Pow(x, minus)"),
    case("pow_by_factors", "a = Abs(x) y = Pow(a, half)"),
    case("pow_by_factors", "Pow(x, e)", "int64[2,3] x", e=3),
    case("div_as_mul", "Div(x, three)"),
    case("sign_as_clip", "a = Neg(x) y = Sign(a)", "int32[2,3] x"),
    case("clip_as_max_min", "Clip(x, v, half)", f"{X}, float v"),
    case("clip_as_max_min", "Clip<min=0.0>(x)", opset=10),
    case("leak_as_relus", "PRelu(x, v)", f"{X}, float[3,1] v"),
    case("operands_in_pairs", "Mean(x, v, x)", f"{X}, float[2,3,4] v"),
    case("mirror_comparison", "LessOrEqual(x, half)"),
    *(case("reduce_by_sum", f"Reduce{op}<axes=[0,-1], keepdims=0>(x)", opset=13)
      for op in ["L1", "L2", "LogSum", "Mean", "SumSquare"]),
    case("product_by_factors", "ReduceProd<keepdims=0>(x, a)", a=[0, 2]),
    case("global_pool_as_reduction", "GlobalMaxPool(x)", X4),
    case("batch_norm_by_arithmetic", "BatchNormalization(x, g, b, m, v)", g=(3,), b=(3,), m=(3,),
         v=np.float32([1, 2, 0])),
    case("divide_by_norm", "a = Relu(x) y = LpNormalization<p=1, axis=0>(a)"),
    case("plain_running_sum", "CumSum<reverse=1, exclusive=1>(x, a)", X, table("only = {reverse = 0}"), a=1),
    case("gemm_by_parts", "Gemm<transA=1, transB=1, alpha=0.5, beta=2.0>(x, w, b)", "float[3,2] x",
         w=(4, 3), b=(4,)),
    *(case("einsum_by_parts", f'Einsum<equation="{equation}">(x, v)', f"{X}, float[{sizes}] v")
      for equation, sizes in [("abc,adc->dab", "2,5,4"), ("...c,ce", "4,5"), ("abc,d->cd", "5"),
                              ("abc,abc->a", "2,3,4")]),
    case("einsum_by_parts", 'Einsum<equation="abc->cab">(x)'),
    *(case("pool_by_taps", f"{op}, kernel_shape=[2,3], dilations=[2,1], strides=[1,2], pads=[1,0,0,1]>(x)",
           X4, table("only.dilations = 1"), opset=19)
      for op in ["MaxPool<ceil_mode=1", "AveragePool<ceil_mode=0", "AveragePool<count_include_pad=1"]),
    case("lp_pool_by_average", "LpPool<p=3, kernel_shape=[2,3], pads=[1,0,0,1]>(x)", X4),
    case("last_index_from_first", "a = Sign(x) y = ArgMax<axis=-1, select_last_index=1>(a)", X,
         table("only.select_last_index = 0")),
    case("hardmax_by_argmax", "a = Sign(x) y = Hardmax<axis=1>(a)"),
    case("view_as_reshape", "Flatten(x)"),
    case("split_as_slices", "y, z = Split<axis=-1>(x, s)", s=[1, 3]),
    case("repeat_by_concat", "Tile(x, r)", r=[2, 1, 3]),
    case("repeat_by_concat", "Expand(x, s)", "float[3,1] x", s=[2, 1, 4]),
    case("blocks_by_transpose", "SpaceToDepth<blocksize=2>(x)", X4),
    case("blocks_by_transpose", "DepthToSpace<blocksize=2>(x)", "float[1,8,2,3] x"),
    case("blocks_by_transpose", 'DepthToSpace<blocksize=2, mode="CRD">(x)', "float[2,8,2,3] x"),
    case("triangle_by_mask", "Trilu<upper=0>(x, k)", k=-1),
    case("triangle_by_mask", "Trilu(x)"),
    case("move_by_gather", "GatherND(x, i)", "bool[2,3,4] x", i=[[[1, 2], [0, -1]]]),
    case("move_by_gather", "GatherND(x, i)", "bool[1,3] x", i=[[[[[0, 0], [0, 1], [0, 2]]]]]),
    case("move_by_gather", "GatherElements<axis=1>(x, i)", i=[[[2, 0, 1]]]),
    case("move_by_gather", "ScatterND(x, i, v)", f"{X}, float[2,4] v", i=[[1, 2], [0, 0]]),
    case("move_by_gather", "ReverseSequence<batch_axis=0, time_axis=1>(x, n)", n=[3, 2]),
    case("move_by_gather", "Transpose<perm=[1,0,2]>(x)", "int64[2,3,4] x"),
    case("write_out_definition", "y, z = LayerNormalization<axis=1>(x, g, b)", g=(3, 4), b=(3, 4)),
    case("write_out_definition", "InstanceNormalization(x, g, b)", g=(3,), b=(3,)),
    case("write_out_definition", "GroupNormalization<num_groups=2>(x, g, b)", X4, opset=21, g=(4,), b=(4,)),
    case("write_out_definition", "MeanVarianceNormalization<axes=[0,2,3]>(x)", X4),
    case("write_out_definition", "LogSoftmax<axis=1>(x)", opset=13),
    case("write_out_definition", "RMSNormalization(x, g)", opset=23, g=(4,)),
    case("write_out_definition", "RotaryEmbedding(x, c, s)", X4, opset=23, c=(2, 4, 3), s=(2, 4, 3)),
]  # fmt: skip
REFUSALS = [
    case("", "Sqrt(x)"),  # Pow gives +inf for -inf, and 0 for -0
    case("", "Pow(x, half)"),
    case("", "Div(x, tiny)"),
    case("", "Erf(x)"),
    case("overflows", "ReduceLogSumExp(x)"),
    case("leave a Abs", "Softsign(x)", target="lacks = 'Softsign Abs Relu Max Less Greater'"),
    case("more than 3 runs", "Add(x, v)", f"{X5}, float[2,1,4,1,2] v", HIGH),
    case("as many nodes|leave a Reshape", "Tanh(x)", X5, "max_rank = 4"),
    case("", 'LSTM<hidden_size=2, activations=["Relu","Tanh","Tanh"]>(x, w, r)', X,
         table("absent = 'activations'"), **LSTM),
    case("", "MaxPool<kernel_shape=[9], strides=[2], ceil_mode=1>(x)", "float[1,2,12] x",
         table("only.ceil_mode = 0")),
    case("", "Transpose<perm=[1,0]>(x)", "int64[N,3] x", table("types = 'int32'")),
    case("not constant", "GatherND(x, i)", f"{X}, int64[2,2] i"),
    case("broadcast", 'Einsum<equation="ab,ab->a">(x, u)', "float[N,3] x, float[N,3] u"),
    case("", "Mod<fmod=1>(x, three)"),  # a quotient of floats has lost the digits that the remainder needs
    case("elements", "ReduceProd(x)", "float[40] x"),
]  # fmt: skip


@pytest.fixture
def legalized(tmp_path):
    def legalized(target, model, **options):
        (tmp_path / "npu.toml").write_text(target)
        return optimized(model, target=tmp_path / "npu.toml", **options)

    return legalized


def test_every_general_rewrite_has_a_case():
    files = ("identities.py", "moves.py", "operands.py", "products.py", "ranks.py", "sums.py", "windows.py")
    files += ("activations.py",)
    assert {each.values[0] for each in ELEMENTWISE + OTHERS} == {
        rule.name for rule in PASS.rules if rule.file.endswith(files) and not rule.on_request
    }


@pytest.mark.parametrize(("rule", "target", "text", "weights"), ELEMENTWISE + OTHERS)
def test_the_target_takes_the_result_and_no_rule_undoes_it(legalized, rule, target, text, weights):
    model = model_of(*text, **weights)
    alone = legalized(target, model, passes=["legalize"])
    assert (len(refused(alone, 0)), [step.rule for step in alone.steps], refused(alone)) == (1, [rule], [])
    assert refused(legalized(target, model)) == []


@pytest.mark.parametrize(("dtype", "error"), [("float", 2e-6), ("float16", 4e-3)])
@pytest.mark.parametrize(("rule", "target", "text", "weights"), ELEMENTWISE)
def test_identities_hold_at_the_edges(legalized, rule, target, text, weights, dtype, error):
    model = model_of(f"{dtype}[{len(EDGES)}] x", *text[1:])
    if dtype == "float16" and text[1].startswith(("Celu", "Softplus")):
        pytest.skip("onnxruntime has no Celu for float16, and its Softplus overflows there")
    result = legalized(target, model, atol=error)
    assert refused(result) == []
    feeds = {"x": np.array(EDGES, random_feeds(model)["x"].dtype)}
    (want,), (got,) = run(model, feeds), run(result.model, feeds)
    np.testing.assert_allclose(got, want, rtol=error, atol=error / 10)


@pytest.mark.parametrize(("reason", "target", "text", "weights"), REFUSALS)
def test_what_has_no_exact_rewrite_stays_and_gets_a_remark(legalized, reason, target, text, weights):
    model = model_of(*text, **weights)
    result = legalized(target, model, passes=["legalize"])
    assert ops(result) == [node.op_type for node in model.graph.node]
    assert "no rule rewrites it for npu.toml" in reasons(result)
    assert any(each in reasons(result) for each in reason.split("|"))


def test_a_chain_above_the_highest_rank_comes_down_node_by_node(legalized):
    body = "a = Reshape(x, up) b = Tanh(a) c = Mul(b, w) d = Softmax(c) y = Reshape(d, down)"
    model = model_of(X4, body, up=[2, 2, 2, 2, 2, 6], down=[2, 16, 6], w=(2, 1, 1, 1))
    result = legalized("max_rank = 4", model, every_step=True)
    assert (len(refused(result, 0)), refused(result)) == (5, [])


def test_a_step_says_why_and_how_and_obeys_skip_rule(legalized):
    model, target = model_of(X5, "y = Selu(x)"), "lacks = 'Selu Exp'\n[ops.Elu]\nmax_rank = 4"
    (step,) = legalized(target, model, passes=["legalize"]).steps
    assert step.summary.endswith(
        "is refused: npu.toml has no Selu. Selu is gamma times Elu. "
        "The new Elu is refused too, so merge_axes follows."
    )
    assert ops(legalized(target, model, skip_rule="merge_axes")) == ["Selu"]


def test_a_body_is_legalized_too(legalized):
    branch = "g{0} () => (float[2,3,4] r{0}) {{ r{0} = Softsign(x) }}"
    body = f"y = If<then_branch = {branch.format(1)}, else_branch = {branch.format(2)}>(c)"
    result = legalized("lacks = 'Softsign'", model_of(f"{X}, bool c", body))
    assert (refused(result, 0), refused(result)) == (["Softsign"] * 2, [])
