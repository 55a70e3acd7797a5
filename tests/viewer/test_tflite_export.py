"""From a model with open sizes to a checked TFLite file, with the mouse."""

from playwright.sync_api import expect

from tests.interpreter import operators
from tests.viewer.panels.test_verify import badge

MODEL = """g (float[n,3,8,8] x) => (float[n,3,7,7] y) {
    [pool] p = MaxPool<kernel_shape=[2,2]>(x)  [sign] q = Sign(p)  [squash] y = Tanh(q)
}"""


def test_a_model_becomes_a_tflite_file_once_its_sizes_are_pinned(visit):
    viewer = visit(MODEL)
    page = viewer.page
    page.click("#export-more")
    viewer.switching(lambda: page.click("#export-tflite"))
    badge(viewer, "unknown")
    page.click("#export")
    expect(page.get_by_text("the sizes of x are open").first).to_be_visible()

    page.click("#target-tab")
    viewer.type(page.get_by_label("x, axis 0"), "2")
    viewer.switching(lambda: page.click("#target-pin"))
    badge(viewer, "same")
    viewer.press("End")
    page.click("#target-tab")
    expect(page.locator("#target-cpu")).to_contain_text("Outside XNNPACK")
    expect(page.locator("#target-cpu")).to_contain_text("XNNPACK has no SIGN")
    download = viewer.download("#export")
    assert download.suggested_filename == "g.tflite"
    assert "MAX_POOL_2D:float32" in operators(download.path().read_bytes())
    assert viewer.download("#export-more", "#export-onnx").suggested_filename == "g.optimized.onnx"
