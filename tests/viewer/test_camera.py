"""Where the view goes at each step."""

import pytest

# The key's two Reshapes cancel, and so do the Transposes after the attention.
ATTENTION = """
    g (float[2,6,8] x, float[8,8] w) => (float[2,6,8] y)
    <int64[2] flat = {16, 6}, int64[3] back = {2, 8, 6}> {
        n = Relu(x)
        q = MatMul(n, w)
        k = MatMul(x, w)
        v = Tanh(n)
        kt = Transpose<perm=[0,2,1]>(k)
        k1 = Reshape(kt, flat)
        k2 = Reshape(k1, back)
        scores = MatMul(q, k2)
        weights = Softmax(scores)
        mixed = MatMul(weights, v)
        a = Sigmoid(mixed)
        b = Erf(a)
        c = Transpose<perm=[1,0,2]>(b)
        d = Transpose<perm=[1,0,2]>(c)
        e = Sin(d)
        y = Add(x, e)
    }"""

OUT_OF_SIGHT = """(() => {
    const canvas = cy.container().getBoundingClientRect();
    const tools = [...document.querySelectorAll("#views, #search, #trail, #zoom-tools, #minimap, #legend")]
        .map((tool) => tool.getBoundingClientRect());
    return cy.nodes(".removed, .added, .edited").closedNeighborhood("node").filter((node) => {
        const { x1, x2, y1, y2 } = node.renderedBoundingBox();
        const [left, right, top, bottom] = [canvas.x + x1, canvas.x + x2, canvas.y + y1, canvas.y + y2];
        return x1 < 0 || y1 < 0 || right > canvas.right || bottom > canvas.bottom
            || tools.some((t) => t.left < right && left < t.right && t.top < bottom && top < t.bottom);
    }).map((node) => node.data("label"));
})()"""


@pytest.mark.parametrize("width", [1440, 1000])  # in the narrow window, the legend takes two lines
def test_a_step_and_its_neighbours_are_readable_and_under_no_tool(visit, width):
    viewer = visit(ATTENTION)
    viewer.page.set_viewport_size({"width": width, "height": 720})
    viewer.page.wait_for_function(
        "(g => g._cyreg.cy.width() === g.clientWidth)(document.getElementById('graph'))"
    )
    last = viewer.position[1]
    assert last >= 2
    for key in ["ArrowRight"] * last + ["ArrowLeft"] * (last - 1):
        viewer.page.locator("#graph").hover()
        viewer.page.mouse.wheel(90, 70)
        viewer.press(key)
        assert viewer.classed("removed")
        assert viewer.cy(OUT_OF_SIGHT) == []
        assert viewer.cy("cy.zoom()") >= 0.62
