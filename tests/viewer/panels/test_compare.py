import onnx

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
