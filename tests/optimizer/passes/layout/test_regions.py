import passlens
from optimizer.passes.layout.regions import Layouts
from tests.harness import parse

# The names say the opposite of the truth.
KERAS = """g (float[1,8,8,3] nchw, float[1,1,6,6] mask) => (float[1,6,6,4] y, float[1,144] flat) {
    [scale] s = Sigmoid(nchw)
    [encode] nhwc = Transpose<perm=[0,3,1,2]>(s)
    [filter] f = Transpose<perm=[3,2,0,1]>(w)
    [conv] c = Conv(nhwc, f, b)
    [masked] m = Mul(c, mask)
    [decode] y = Transpose<perm=[0,2,3,1]>(m)
    [flatten] flat = Flatten(m)
    [pool] p = GlobalMaxPool(m)
}"""
WEIGHTS = {"w": (3, 3, 3, 4), "b": (4,)}


def inferred(text, weights=None):
    graph = passlens.optimize(parse(text, weights=weights), stop_after=0).trace.graph
    return Layouts.of_graph(graph), {node.label: node for node in graph.nodes()}


def test_follows_the_operators_and_not_the_names():
    layouts, nodes = inferred(KERAS, WEIGHTS)
    regions = {
        label: layouts.runs_in(nodes[label]) for label in ("scale", "conv", "masked", "decode", "flatten")
    }
    assert regions == {"scale": "NHWC", "conv": "NCHW", "masked": "NCHW", "decode": "NHWC", "flatten": None}
    assert layouts.made_in(nodes["scale"].input(0)) == "NHWC"
    assert layouts.made_in(nodes["masked"].input(1)) == "NCHW"
    assert layouts.made_in(nodes["conv"].input(2)) == "C"


def test_names_conversions_by_domain_and_layout():
    layouts, nodes = inferred(KERAS, WEIGHTS)
    names = [layouts.conversion(nodes[label]) for label in ("encode", "filter", "decode", "conv")]
    assert names == ["NHWC → NCHW", "filter HWIO → OIHW", "NCHW → NHWC", None]


def test_a_shared_constant_carries_no_layout_between_its_users():
    layouts, nodes = inferred(
        """g (float[1,2,2,2] x, float[1,2,2,2] z) => (float[1,2,1,1] y, float[1,2,2,2] other) {
            a = Add(x, k)
            y = GlobalMaxPool(a)
            [apart] other = Add(z, k)
        }""",
        {"k": (1, 2, 2, 2)},
    )
    assert layouts.runs_in(nodes["apart"]) is None


def test_one_inference_names_the_transposes_of_every_step():
    trace = passlens.optimize(parse(KERAS, weights=WEIGHTS), layout="nhwc", passes=["layout"]).trace
    layouts = Layouts.of_trace(trace)
    names = {
        layouts.conversion(node)
        for position in range(len(trace.steps) + 1)
        for node in trace.at(position).nodes
        if node.op == "Transpose"
    }
    filters = {"filter HWIO → OIHW", "filter OIHW → OHWI", "filter HWIO → OHWI"}
    assert names == {"NHWC → NCHW", "NCHW → NHWC", *filters}
