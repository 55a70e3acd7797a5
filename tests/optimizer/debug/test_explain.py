import csv
import io
import math

import passlens
from optimizer.debug.explain.table import explain, outcome
from optimizer.phrases import byte_size
from tests.harness import parse

# One Transpose at the input, and one between two layers that no option frees.
MODEL = """g (float[n,6,5,4] x) => (float[n,6,5,4] y) {
    [entry] t = Transpose<perm=[0,3,1,2]>(x)
    [first] a = Conv(t, w)
    [middle] u = Transpose<perm=[0,2,3,1]>(a)
    [second] y = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(u) }"""


def explained(model, **options):
    return explain(passlens.optimize(model, **options), model)


def cures(explanation):
    return {e.node.label: [trial.flag for trial in explanation.cures(e)] for e in explanation.remaining}


def test_names_the_option_that_removes_each_transpose():
    explanation = explained(parse(MODEL, weights={"w": (4, 4, 1, 1)}))
    assert cures(explanation) == {"entry": ["--io-layout free"], "middle": []}
    text = "\n".join(explanation.lines())
    assert "gone with --io-layout free" in text and "--aggressive: no gain" in text
    assert "`second`" in text


def test_pins_sizes_that_the_model_accepts():
    model = parse("g (float[n,7] x) => (float[7,n] y) { [flip] y = Transpose(x) }")
    assert "--input-shape x=1,7" in cures(explained(model))["flip"]


def test_tries_no_option_that_is_set_already():
    model = parse("g (float[2,7] x) => (float[7,2] y) { y = Transpose(x) }")
    assert [trial.flag for trial in explained(model, aggressive=True).trials] == ["--io-layout free"]


def test_says_so_when_nothing_remains():
    model = parse("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    assert explained(model).lines() == ["No Transpose remains."]


def test_the_csv_holds_no_formula():
    model = parse(MODEL, weights={"w": (4, 4, 1, 1)})
    model.graph.node[0].name = '=1+1,"x"\n@y'
    rows = list(csv.DictReader(io.StringIO(explained(model).csv())))
    assert {row["node"]: row["removed_by"] for row in rows} == {
        '\'=1+1,"x" @y': "io-layout free",
        "middle": "",
    }
    assert all(int(row["bytes"]) == 480 for row in rows)


def test_says_so_where_no_option_removes_one():
    model = parse(MODEL, weights={"w": (4, 4, 1, 1)})
    assert "\n".join(explained(model).lines()).count("no option that was tried removes it") == 1
    short = "\n".join(explained(model, stop_after=0).lines())
    assert "cut short" in short and "removes it" not in short


def test_an_offer_keeps_the_skipped_step_skipped():
    model = parse("""g (float[2,3] x) => (float[2,3] y) {
        s = Softmax<axis=0>(x) [a] a = Transpose(s) [b] b = Transpose(a) y = Softmax(b) }""")
    explanation = explained(model, skip_step=1, passes="transposes", skip_rule="permute_region")
    assert cures(explanation) == {"a": [], "b": []}
    assert "  --aggressive --skip-step 1: no gain" in explanation.lines()


def test_pinning_is_compared_at_equal_sizes():
    model = parse("""g (float[n,m,7] x) => (float[m,n,7] y, float[7,m,n] z) {
        y = Transpose<perm=[1,0,2]>(x) z = Transpose<perm=[2,1,0]>(x) }""")
    trial = explained(model).trials[-1]
    size = 4 * math.prod(trial.changes["input_shape"]["x"])
    assert (trial.baseline.transpose_bytes, trial.totals.transpose_bytes) == (2 * size, size)
    assert outcome(trial).endswith(f"against {byte_size(2 * size)} now at these sizes")


def test_folds_what_repeats_from_layer_to_layer_but_not_in_the_csv():
    layers = " ".join(
        f"[flip{i}] t{i} = Transpose<perm=[0,2,1,3]>(v{i}) v{i + 1} = MaxPool<kernel_shape=[1,2]>(t{i})"
        for i in range(5)
    )
    model = parse(f"""g (float[1,2,9,8] x) => (float[?,?,?,?] y) {{
        v0 = MaxPool<kernel_shape=[1,2]>(x) {layers} [other] y = Transpose<perm=[0,2,3,1]>(v5) }}""")
    explanation = explained(model)
    heads = [line.split() for line in explanation.lines() if "  [0," in line]
    assert [head[2:] for head in heads] == [["flip0", "[0,2,1,3]", "×", "5"], ["other", "[0,2,3,1]"]]
    moved = sum(entry.bytes for entry in explanation.remaining if entry.node.label != "other")
    assert " ".join(heads[0][:2]) == byte_size(moved)
    assert "likewise flip1 and 3 more" in "\n".join(explanation.lines())
    assert len(list(csv.DictReader(io.StringIO(explanation.csv())))) == len(explanation.remaining) == 6
