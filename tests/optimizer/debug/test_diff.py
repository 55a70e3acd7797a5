import random

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import passlens
from optimizer.debug.diff import diff_files
from optimizer.debug.diff.replay import replay
from optimizer.export.writer import write_model
from tests.harness import assert_same_outputs, parse, random_feeds

BLOCKS = """
    g (float[n,8,8,4] x, bool flag) => (float[n,4,8,8] y, float[n,4,8,8] z) {
        t = Transpose<perm=[0,3,1,2]>(x)
        a = Conv<pads=[1,1,1,1]>(t, w1)
        r = LeakyRelu<alpha=0.2>(a)
        twin1 = Sigmoid(r)
        twin2 = Sigmoid(r)
        p = Mul(twin1, r)
        q = Mul(twin2, r)
        s = Sub(p, q)
        b = Conv<pads=[1,1,1,1]>(s, w2)
        c = Conv<pads=[1,1,1,1]>(b, w2)
        half = Constant<value_float=0.5>()
        y = Mul(c, half)
        dead = Abs(c)
        z = If(flag) <
            then_branch = yes () => (float[n,4,8,8] u) { e = Elu<alpha=0.3>(r)  u = Add(e, half) },
            else_branch = no () => (float[n,4,8,8] v) { v = Neg(r) }
        >
    }"""


def blocks(old="", new=""):
    assert old in BLOCKS
    return parse(BLOCKS.replace(old, new), weights={"w1": (4, 4, 3, 3), "w2": (4, 4, 3, 3)})


def disguised(model, seed=0):
    """A copy with the same names dealt out anew, and its nodes and weights in another order."""
    rng = random.Random(seed)
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    numbers = list(range(10_000))
    rng.shuffle(numbers)
    names = {"": ""}

    def renamed(name):
        if name not in names:
            names[name] = f"v{numbers.pop()}"
        return names[name]

    graphs = [copy.graph]
    for graph in graphs:
        for entry in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
            entry.name = renamed(entry.name)
        for node in graph.node:
            node.name = f"n{numbers.pop()}"
            node.input[:], node.output[:] = [*map(renamed, node.input)], [*map(renamed, node.output)]
            graphs += [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    for graph in reversed(graphs):
        graph.node.sort(key=lambda node: node.name)
        graph.initializer.sort(key=lambda tensor: tensor.name)
    return copy


def with_weight(model, name, change):
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    array = numpy_helper.to_array(tensor).copy()
    array.flat[7] += change
    tensor.CopyFrom(numpy_helper.from_array(array, name))
    return model


def op_types(nodes):
    return sorted(node.op_type for node in nodes)


@pytest.mark.parametrize("seed", range(5))
def test_names_and_order_do_not_count(seed):
    diff = diff_files(blocks(), disguised(blocks(), seed))
    assert diff.status == 0
    assert diff.lines() == ["The models are the same, names and order aside: 16 nodes and their weights."]


def tangle(seed, odd=None):
    """A random graph of few operators, so that it is full of twins and dead nodes."""
    rng = random.Random(seed)
    lines = []
    for i in range(1, 40):
        a, b = (f"v{rng.randrange(max(0, i - 6), i)}" for _ in range(2))
        alpha = 2.0 if i == odd else 1.0
        lines.append(f"v{i} = " + (f"Sub({a}, {b})" if i % 3 == 0 else f"Elu<alpha={alpha}>({a})"))
    return parse(f"g (float[2] v0) => (float[2] v39) {{ {' '.join(lines)} }}")


def test_random_graphs_equal_their_disguises_and_show_one_change():
    for seed in range(60):
        assert diff_files(tangle(seed), disguised(tangle(seed), seed)).status == 0, seed
        odd = 1 + 3 * (seed % 13)
        assert len(diff_files(tangle(seed), disguised(tangle(seed, odd), seed)).lines()) == 2, seed


def test_a_constant_node_equals_an_initializer():
    other = blocks("half = Constant<value_float=0.5>()", "")
    other.graph.initializer.append(numpy_helper.from_array(np.array(0.5, np.float32), "half"))
    assert diff_files(blocks(), other).status == 0


def test_an_omitted_attribute_equals_its_default():
    assert diff_files(blocks(), blocks("Conv<pads", "Conv<group=1, pads")).status == 0


def test_shows_just_the_one_changed_weight():
    diff = diff_files(blocks(), disguised(with_weight(blocks(), "w1", 0.25)))
    assert diff.status == 1
    assert len(diff.lines()) == 2
    assert "`w1` float[4, 4, 3, 3] differs in 1 of 144 elements, by up to 0.25" in diff.lines()[0]


def test_a_shared_weight_is_one_change():
    line, _ = diff_files(blocks(), with_weight(blocks(), "w2", 1)).lines()
    assert "and 1 more: the constant `w2`" in line


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("alpha=0.2", "alpha=0.25", "alpha 0.2 → 0.25"),
        ("alpha=0.3", "alpha=0.5", "alpha 0.3 → 0.5"),
        ("perm=[0,3,1,2]", "perm=[0,3,2,1]", "perm [0, 3, 1, 2] → [0, 3, 2, 1]"),
        ("float[n,8,8,4] x", "float[1,8,8,4] x", "the input `x` float[n, 8, 8, 4] → float[1, 8, 8, 4]"),
        ("Neg(r)", "Neg(a)", "input 0 is `"),
        ("Mul(twin2, r)", "Mul(twin2, a)", "input 1 is `"),
    ],
)
def test_shows_just_the_one_change(old, new, said):
    line, headline = diff_files(blocks(), disguised(blocks(old, new))).lines()
    assert said in line
    assert "0 removed, 0 added" in headline


def test_swapped_operands_differ():
    assert diff_files(blocks(), blocks("Sub(p, q)", "Sub(q, r)")).status == 1
    assert diff_files(blocks(), blocks("Mul(c, half)", "Mul(half, c)")).status == 1


def test_another_operator_is_one_removed_and_one_added():
    diff = diff_files(blocks(), disguised(blocks("Sub(p, q)", "Div(p, q)")))
    assert (op_types(diff.removed), op_types(diff.added), diff.changed) == (["Sub"], ["Div"], [])


def test_sees_another_opset_and_an_unused_weight():
    text = "g (float[2] x) => (float[2] y) { y = Relu(x) }"
    assert "the opset 18 → 17" in diff_files(parse(text), parse(text, 17)).lines()[0]
    assert "unused constant `w`" in diff_files(parse(text), parse(text, weights={"w": (20,)})).lines()[0]


def test_compares_functions_by_what_they_compute():
    def model(op, name):
        return onnx.parser.parse_model(f"""
            <ir_version: 10, opset_import: ["": 18, "f": 1]>
            g (float[2] x) => (float[2] y) {{ y = f.F(x) }}
            <domain: "f", opset_import: ["": 18]>
            F (a) => (b) {{ {name} = {op}(a)  b = Abs({name}) }}""")

    assert diff_files(model("Neg", "t"), model("Neg", "u")).status == 0
    assert "another body" in diff_files(model("Neg", "t"), model("Exp", "t")).lines()[0]


def layers(count):
    """Convs, each behind a BatchNorm and between two Transposes."""
    lines, weights = [], {}
    for i in range(count):
        lines.append(f"""
            t{i} = Transpose<perm=[0,3,1,2]>(x{i})  c{i} = Conv(t{i}, w{i})
            b{i} = BatchNormalization(c{i}, s{i}, s{i}, s{i}, one)
            r{i} = Relu(b{i})  x{i + 1} = Transpose<perm=[0,2,3,1]>(r{i})""")
        weights |= {f"w{i}": (4, 4, 1, 1), f"s{i}": (4,), "one": np.ones(4, np.float32)}
    return parse(
        f"g (float[1,5,6,4] x0) => (float[1,5,6,4] x{count}) {{ {''.join(lines)} }}", weights=weights
    )


def test_follows_a_tool_that_changed_every_weight_and_name():
    model = layers(6)
    diff = diff_files(model, disguised(passlens.optimize(model).model))
    assert op_types(diff.removed) == ["BatchNormalization"] * 6 + ["Transpose"] * 10
    assert not diff.added
    assert op_types(change.before for change in diff.changed) == ["Conv"] * 6


@pytest.mark.parametrize("wide", [False, True])
def test_a_large_graph_needs_no_recursion(wide):
    def model(odd):
        nodes = [
            helper.make_node("Elu", ["v0" if wide else f"v{i}"], [f"v{i + 1}"], alpha=1.0 + (i == odd))
            for i in range(3000)
        ]
        nodes.append(helper.make_node("Sum", [f"v{i + 1}" for i in range(3000)], ["y"]))
        ports = [[helper.make_tensor_value_info(name, 1, [2])] for name in ("v0", "y")]
        return helper.make_model(
            helper.make_graph(nodes, "g", *ports), ir_version=10, opset_imports=[helper.make_opsetid("", 18)]
        )

    assert len(diff_files(model(None), disguised(model(1500))).lines()) == 2


PAIRS = {
    "optimized": lambda: (layers(3), passlens.optimize(layers(3)).model),
    "unoptimized": lambda: (passlens.optimize(layers(3)).model, layers(3)),
    "weight": lambda: (blocks(), with_weight(blocks(), "w2", 1)),
    "in a body": lambda: (blocks(), blocks("v = Neg(r)", "k = Exp(a) v = Abs(k)")),
    "new body": lambda: (blocks(BLOCKS[BLOCKS.index("If(") : BLOCKS.rindex(">") + 1], "Abs(r)"), blocks()),
    "lost body": lambda: (blocks(), blocks(BLOCKS[BLOCKS.index("If(") : BLOCKS.rindex(">") + 1], "Abs(r)")),
}


@pytest.mark.parametrize("name", PAIRS)
def test_the_replay_ends_at_the_second_model(name):
    first, second = PAIRS[name]()
    diff = diff_files(first, second)
    trace = replay(diff)
    assert {node for step in trace.steps for node in step.removed} == set(diff.removed)
    assert sum(len(step.added) for step in trace.steps) == len(diff.added)
    end = write_model(trace.at(len(trace.steps)))
    assert diff_files(end, second).status == 0
    assert_same_outputs(second, end, random_feeds(second))


W = np.arange(12, dtype=np.float32).reshape(3, 4)
FOLDS = {
    "Transpose": ("k = Transpose(w)", W.T),
    "Identity": ("k = Identity(t)", W.T),
    "Reshape": ("s = Constant<value_ints=[4,3]>() k = Reshape(w, s)", W.reshape(4, 3)),
    "two weights": ("u = Transpose(w) k = Add(u, t)", 2 * W.T),
    "DequantizeLinear": ("s = Constant<value_float=0.5>() k = DequantizeLinear(q, s)", W.T / 2),
}


def product(nodes="", **weights):
    text = f"g (float[2,4] x) => (float[2,3] y) {{ {nodes} [layer] y = MatMul(x, k) }}"
    return parse(text, weights=weights)


@pytest.mark.parametrize("name", FOLDS)
def test_compares_a_weight_through_the_nodes_that_were_folded_into_it(name):
    nodes, folded = FOLDS[name]
    weights = {"w": W, "t": W.T, "q": W.T.astype(np.int8)}
    first = product(nodes, **weights)
    assert not diff_files(first, product(k=folded)).changed
    for second in (product(k=0 * folded), product("k = Neg(n)", n=folded)):
        for pair in ((first, second), (second, first)):
            (change,) = diff_files(*pair).changed
            assert change.before.label == "layer" and "differs in 11 of 12 elements" in change.edits[0]


def test_a_weight_in_place_of_data_is_a_change():
    first = product("z = Transpose(x) k = MatMul(z, w)", w=W[:2, :3])
    assert (
        "is the constant float[4, 3] instead of `k`" in diff_files(first, product(k=W.T)).changed[0].edits[0]
    )


def test_says_so_where_a_weight_is_too_large_to_compute():
    first = product("s = Constant<value_ints=[100000,100000]>() z = ConstantOfShape(s) k = ReduceSum(z)")
    assert "could not be compared" in diff_files(first, product(k=W.T)).changed[0].edits[0]


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (
            "[a] boxes = Sin(x)  [b] scores = Cos(x)  y = Sub(boxes, scores)",
            "[a] scores = Sin(x)  [b] boxes = Cos(x)  y = Sub(boxes, scores)",
            "`boxes` from Cos `b` instead of `boxes` from Sin `a`",
        ),
        (
            "[s] boxes, t = Split<num_outputs=2>(x)  y = Neg(boxes)",
            "[s] t, boxes = Split<num_outputs=2>(x)  y = Neg(boxes)",
            "`boxes` from output 1 of Split `s` instead of `boxes` from output 0 of Split `s`",
        ),
    ],
)
def test_tensors_of_one_name_are_told_apart_by_their_sources(first, second, words):
    a, b = (parse(f"g (float[4] x) => (float[?] y) {{ {nodes} }}") for nodes in (first, second))
    assert words in "\n".join(diff_files(a, b).lines())
