import pytest

from optimizer.builders.materialize.reshaping import reshape
from optimizer.engine.rule import Pass, rule
from tests.harness import attribute, ops, optimized, reasons
from tests.optimizer.passes.shapes.sizing import operand

PLAIN = "g (float[n,h,w,4] x) => (float[?,?,?,?] y) { r = Relu(x) y = Neg(r) }"


def detoured(middle, text=PLAIN, **options):
    """Runs the Neg on a tensor reshaped to `middle(*shape)`, and reshapes its result back."""

    @rule("Neg")
    def detour(node, rewriter):
        if not node.pass_name:
            shape = node.input(0).shape
            inner = rewriter.add("Neg", reshape(rewriter, node.input(0), middle(*shape)))
            rewriter.replace(node, reshape(rewriter, inner, shape))

    return optimized(text, extra_passes=[Pass("detour", "", [detour])], passes=["detour"], **options)


def test_sizes_that_stay_in_place_need_no_arithmetic():
    result = detoured(lambda n, h, w, c: (n, h, w, 2, 2), sizes=[{}, {"h": 0}])
    assert (operand(result, "Reshape"), "Shape" in ops(result)) == ([0, 0, 0, 2, 2], False)


@pytest.mark.parametrize(
    "middle",
    [
        lambda n, h, w, c: (n, h * w, c),
        lambda n, h, w, c: (w, 2 * n * h, 2),
        lambda n, h, w, c: (n * h * w * c,),
    ],
)
def test_any_target_is_right_for_empty_tensors_too(middle):
    result = detoured(middle, sizes=[{}, {"n": 0}, {"h": 0}, {"w": 0}])
    assert ops(result).count("Reshape") == 2
    assert {node.input[0] for node in result.model.graph.node if node.op_type == "Shape"} == {"x"}


def test_a_size_that_may_be_zero_needs_allowzero():
    assert attribute(detoured(lambda n, h, w, c: (w, h, n, c)), "allowzero") == 1
    refused = detoured(lambda n, h, w, c: (w, h, n, c), opset=13)
    assert "an empty tensor would be given a wrong shape" in reasons(refused)


def test_a_size_that_depends_on_data_is_read_nearby():
    text = """g (float[n] x) => (int64[?,?,?] y) <int64[1] a = {0}, int64[1] b = {2}> {
        found = NonZero(x) p = Unsqueeze(found, a) q = Unsqueeze(found, b) t = Transpose(p)
        row = Squeeze(p, a) r = Add(row, t) y = Neg(r) }"""
    result = detoured(lambda a, b, c: (a * c, b), text)
    assert ops(result).count("Reshape") == 2


def test_a_vector_is_computed_once_for_all_who_ask():
    asked = []

    @rule("Neg", "Relu")
    def detour(node, rewriter):
        if not node.pass_name:
            n, h, w, c = shape = node.output.shape
            swapped = reshape(rewriter, rewriter.clone(node).output, (w, h, n, c))
            asked.append(swapped.producer.input(1))
            rewriter.replace(node, reshape(rewriter, swapped, shape))

    optimized(PLAIN, extra_passes=[Pass("detour", "", [detour])], passes=["detour"])
    assert asked[0] is asked[1]
