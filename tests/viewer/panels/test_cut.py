import onnx
import pytest
from playwright.sync_api import expect

HEADS = """g (float[1,4] x) => (float[1,8] y) {
    [stem] s = Relu(x)  [left] a = Sin(s)  [right] b = Cos(s)  [join] y = Concat<axis=1>(a, b) }"""


def choose(viewer, node, entry):
    viewer.click_node(node)
    viewer.page.click("#cut-here")
    viewer.page.get_by_role("menuitem", name=entry).click()


def test_cuts_at_two_heads_and_exports_that(visit):
    viewer = visit(HEADS)
    choose(viewer, "left", "Mark as an output")
    expect(viewer.page.locator("#marked-cut")).to_contain_text("Outputs: a")
    viewer.switching(lambda: choose(viewer, "right", "End the model here"))
    viewer.page.reload()
    viewer.finished()
    expect(viewer.page.locator("#verify-badge")).to_have_attribute("data-status", "same")
    exported = onnx.load(viewer.download("#export").path())
    assert [output.name for output in exported.graph.output] == ["a", "b"]


def test_a_refused_cut_leaves_no_mark_behind(visit):
    viewer = visit(HEADS)
    choose(viewer, "left", "Start the model here")
    expect(viewer.page.locator("#missing-inputs")).to_have_text("b")
    viewer.page.get_by_role("button", name="Cancel").click()
    viewer.switching(lambda: choose(viewer, "stem", "Start the model here"))
    exported = onnx.load(viewer.download("#export").path())
    assert [each.name for each in exported.graph.input] == ["s"]


def test_a_refused_cut_names_all_that_it_lacks_and_adds_them(visit):
    names = [f"h{i}" for i in range(9)]
    heads = " ".join(f"[head{i}] {name} = Sin(x)" for i, name in enumerate(names))
    viewer = visit(f"g (float[4] x) => (float[4] y) {{ {heads} y = Sum({', '.join(names)}) }}")
    choose(viewer, "head0", "Start the model here")
    expect(viewer.page.locator("#missing-inputs")).to_have_text("\n".join(names[1:]))
    viewer.switching(lambda: viewer.press("Enter"))
    assert [each.name for each in onnx.load(viewer.download("#export").path()).graph.input] == names


@pytest.mark.parametrize("pins", ["x=5,4", "5,4", "n=5"])
def test_pins_above_a_cut_stay_in_options_and_in_the_next_run(visit, pins):
    viewer = visit(HEADS.replace("[1,", "[n,"), input_shape=pins)
    viewer.switching(lambda: choose(viewer, "stem", "Start the model here"))
    viewer.page.click("#options")
    expect(viewer.page.get_by_label("x, axis 0")).to_have_value("5")
    viewer.switching(lambda: viewer.page.click("#apply-options"))
    [start] = onnx.load(viewer.download("#export").path()).graph.input
    assert (start.name, start.type.tensor_type.shape.dim[0].dim_value) == ("s", 5)
