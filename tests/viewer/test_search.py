"""Finding nodes by the names that their author knows."""

import pytest
from playwright.sync_api import expect

from tests.harness import parse

MODEL = """g (float[1,2] x) => (float[1,2] y) <float[2,2] head_weight = {1, 2, 3, 4}> {
    [first] a = Exp(x)  [second] b = Sin(a)  [third] y = MatMul(b, head_weight) }"""


def test_finds_a_weight_at_its_reader_and_escape_clears_it(visit):
    viewer = visit(MODEL)
    for leave_the_field in (False, True):
        viewer.type("#search", "head_w")
        expect(viewer.page.locator(".results")).to_contain_text("head_weight")
        assert viewer.classed("found") == ["third"]
        if leave_the_field:
            viewer.page.click("#fit")
        viewer.press("Escape")
        assert (viewer.classed("found"), viewer.page.input_value("#search")) == ([], "")


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_finds_a_module_as_pytorch_names_it(visit, exporter):
    model = parse(MODEL)
    for node, layer in zip(model.graph.node, [20, 2, 3], strict=True):
        if exporter == "torchscript":
            node.name = f"/net/layers/layers.{layer}/self_attn/{node.op_type}"
        else:
            scopes = ["", "net", f"net.layers.{layer}", f"net.layers.{layer}.self_attn", "op"]
            node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=str(scopes))
    names = [node.name for node in model.graph.node]
    viewer = visit(model)
    for typed in ["layers.20.self_attn", "net.layers.20.self_attn.weight", "exp  layers.20"]:
        viewer.type("#search", typed)
        assert viewer.classed("found") == names[:1]
    viewer.type("#search", "layers.2")
    assert viewer.classed("found") == names[1:2]
    viewer.press("Enter")
    assert viewer.classed("selected") == names[1:2]


def test_enter_takes_the_result_that_the_arrows_chose_and_then_the_next(visit):
    viewer = visit(MODEL)
    viewer.type("#search", "ir")
    for keys, name in [(["ArrowDown", "Enter"], "first"), (["Enter"], "third")]:
        viewer.press(*keys)
        assert viewer.classed("selected") == [name]


def attention_layers(*numbers):
    """One step for each layer, which cancels its pair of Transposes."""
    lines = [
        f'["/net/layers.{n}/self_attn/{name}"] {out} = {op}({source})'
        for i, n in enumerate(numbers)
        for name, op, source, out in [
            ("in", "Transpose", f"v{i}", f"a{i}"),
            ("back", "Transpose", f"a{i}", f"b{i}"),
            ("act", "Softmax", f"b{i}", f"v{i + 1}"),
        ]
    ]
    return f"g (float[2,3] v0) => (float[2,3] v{len(numbers)}) {{ {' '.join(lines)} }}"


def test_the_filter_and_breakpoints_take_what_the_search_takes(visit):
    viewer = visit(attention_layers(20, 2, 21))
    numbers = viewer.page.locator("#step-list .pass .step .number")
    for typed, steps in [
        ("layers.20.self_attn", ["1"]),
        ("layers.2", ["2"]),
        ("merge_transposes layers.21 Softmax", ["3"]),
        ("layers.21 layers.20", []),
    ]:
        viewer.type("#filter", typed)
        expect(numbers).to_have_text(steps)
    viewer.type("#filter", "layers.2.self_attn Softmax")
    viewer.page.click("#add-breakpoint")
    viewer.page.click("#play")
    expect(viewer.page.locator("#step-position")).to_have_text("2 / 3")
    assert viewer.classed("breakpoint") == ["/net/layers.2/self_attn/act"]


def test_results_follow_the_step(visit):
    viewer = visit(attention_layers(0, 1))
    viewer.type("#search", "Transpose")
    expect(viewer.page.locator("#search-count")).to_have_text("4")
    viewer.page.click("#next")
    viewer.press("a")
    expect(viewer.page.locator("#search-count")).to_have_text("2 of 4")
    viewer.page.click("#search")
    expect(viewer.page.locator(".results small")).to_have_text(["", "", "until step 1", "until step 1"])
