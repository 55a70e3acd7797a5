import onnx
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


def test_a_cut_that_leaves_an_input_open_names_it_and_keeps_the_run(visit):
    viewer = visit(HEADS)
    choose(viewer, "left", "Start the model here")
    expect(viewer.page.locator("#toast")).to_contain_text("add 'b' to “Cut from”")
    viewer.switching(lambda: choose(viewer, "right", "Start the model here"))
    exported = onnx.load(viewer.download("#export").path())
    assert [each.name for each in exported.graph.input] == ["a", "b"]
