import onnx
from playwright.sync_api import expect

from tests.harness import parse

FIRST = "g (float[2] x) => (float[2] y) { [leak] a = Elu<alpha=0.5>(x)  b = Exp(a)  [last] y = Neg(b) }"
SECOND = "g (float[2] u) => (float[2] v) { p = Elu<alpha=0.25>(u)  q = Exp(p)  [fresh] v = Abs(q) }"


def choose(viewer, path):
    viewer.page.click("#model")
    viewer.page.click("text=Compare with another model")
    viewer.type("#model-path", str(path))
    viewer.press("Enter")


def test_lights_what_was_removed_added_and_changed(visit, tmp_path):
    onnx.save(parse(SECOND), tmp_path / "second.onnx")
    viewer = visit(FIRST)
    viewer.switching(lambda: choose(viewer, tmp_path / "second.onnx"))
    assert "1 removed, 1 added, 1 changed, 1 the same" in viewer.page.inner_text("#difference-summary")
    assert (viewer.classed("only-first"), viewer.classed("differs")) == (["last"], ["leak"])
    assert viewer.page.is_hidden("#verify-badge")
    viewer.press("ArrowRight")
    assert "alpha 0.5 → 0.25" in viewer.page.inner_text("#difference-here")
    viewer.page.click("#second-model")
    assert viewer.classed("only-second") == ["fresh"]


def test_a_bad_second_model_leaves_the_first_open(visit, tmp_path):
    viewer = visit(FIRST)
    choose(viewer, tmp_path / "missing.onnx")
    assert "missing.onnx" in viewer.page.inner_text("dialog [role=alert]:visible")
    assert viewer.page.is_visible("#export")


def test_what_needs_our_own_steps_goes_for_a_comparison_and_comes_back(visit, tmp_path):
    onnx.save(parse(FIRST), tmp_path / "first.onnx")
    onnx.save(parse(SECOND), tmp_path / "second.onnx")
    viewer = visit(FIRST)
    page = viewer.page
    own = ["#options", "#target", "#export", "#verify-badge", "#remaining-tab", "#remarks-tab", "#rules-tab"]
    own += ["#cut-here", "#history", "text=Break here"]

    page.click("#verify-badge")
    expect(page.locator("#outputs-tab")).to_be_visible()
    viewer.switching(lambda: choose(viewer, tmp_path / "second.onnx"))
    expect(page.locator("#difference-summary")).to_be_visible()
    viewer.click_node("leak")
    expect(page.locator("#selection")).to_contain_text("In the second model")
    assert [each for each in [*own, "#outputs-tab"] if page.is_visible(each)] == []
    expect(page.locator("#step-list")).to_contain_text("The first model")

    page.click("#open")
    viewer.type("#model-path", str(tmp_path / "first.onnx"))
    viewer.switching(lambda: viewer.press("Enter"))
    page.wait_for_selector("#verify-badge[data-status='same']")
    page.click("#fit")
    expect(page.locator("#step-list")).to_contain_text("As loaded")
    viewer.click_node("leak")
    expect(page.locator("#history")).to_be_visible()
    assert [each for each in own if page.is_hidden(each)] == []
    assert page.is_hidden("#differences-tab")
