"""float16 from the Options dialog to the exported file."""

import numpy as np
import onnx
from playwright.sync_api import expect

from tests.harness import parse
from tests.viewer.test_options import apply_options

LAYERS = """g (float[4,8] x) => (float[4,8] y) {
    [first] a = MatMul(x, U)
    b = Tanh(a)
    [second] c = MatMul(b, V)
    y = Softmax(c)
}"""


def test_converts_and_decides_again_on_uploaded_inputs(visit, tmp_path):
    def exported():
        expect(viewer.page.locator("#verify-badge")).to_have_attribute("data-status", "same")
        return [node.op_type for node in onnx.load(viewer.download("#export").path()).graph.node]

    viewer = visit(parse(LAYERS, weights={"U": (8, 8), "V": (8, 8)}))
    apply_options(viewer, {"Compute in": ["float16"], "Keep in float32": "Softmax"})
    assert exported() == ["Cast", "MatMul", "Tanh", "MatMul", "Cast", "Softmax"]
    viewer.press("End")
    viewer.page.wait_for_function(
        "document.getElementById('graph')._cyreg.cy.nodes('.edited')"
        ".some(node => JSON.stringify(node.data()).includes('was float32'))"
    )

    np.savez(tmp_path / "loud.npz", x=np.full((4, 8), 1e5, np.float32))
    viewer.page.click("#verify-badge")
    picker = viewer.page.locator("input[accept='.npz']").first
    viewer.switching(lambda: picker.set_input_files(tmp_path / "loud.npz"))
    assert exported() == ["MatMul", "Tanh", "Cast", "MatMul", "Cast", "Softmax"]
