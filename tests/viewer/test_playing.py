from playwright.sync_api import expect

from tests.harness import parse

# The Transposes go in step 1, which only rewires `reader`, and never touches `last`.
PAIR = """g (float[2,3] x) => (float[2,3] y) {
    a = Transpose(x)  b = Transpose(a)  [reader] r = Softmax(b)  [last] y = Softmax(r) }"""


def layers(count):
    """One step drops the Identity of every layer."""
    lines = [
        f'["/layers.{i}/copy"] c{i} = Identity(v{i}_11) '
        + " ".join(
            f'["/layers.{i}/sin{j}"] v{i + 1}_{j} = Sin({f"v{i + 1}_{j - 1}" if j else f"c{i}"})'
            for j in range(12)
        )
        for i in range(count)
    ]
    return parse(f"g (float[2] v0_11) => (float[2] v{count}_11) {{ {' '.join(lines)} }}")


def break_on(viewer, word):
    viewer.type("#filter", word)
    viewer.press("Enter")


def play_to(viewer, step):
    viewer.page.click("#play")
    viewer.page.wait_for_function(
        "k => document.getElementById('step-position').textContent.startsWith(`${k} /`)", arg=step
    )


def test_a_breakpoint_stops_with_its_node_in_view(visit):
    viewer = visit(layers(40))
    break_on(viewer, "/layers.20/copy")
    play_to(viewer, 1)
    assert viewer.classed("breakpoint") == ["/layers.20/copy"]
    assert viewer.cy(
        "((p, e) => e.x1 < p.x && p.x < e.x2 && e.y1 < p.y && p.y < e.y2)"
        "(cy.nodes('.breakpoint')[0].position(), cy.extent())"
    )


def test_a_breakpoint_stops_where_its_node_is_only_rewired(visit):
    viewer = visit(PAIR)
    viewer.click_node("reader")
    viewer.page.get_by_role("button", name="Break here").click()
    play_to(viewer, 1)
    assert viewer.classed("breakpoint") == ["reader"]


def test_a_breakpoint_counts_when_added_during_play(visit):
    viewer = visit("tf2onnx_unet_raw")
    viewer.stop_clock()
    viewer.page.click("#play")
    viewer.page.clock.run_for(10)
    break_on(viewer, "fuse_into_conv")
    viewer.page.clock.run_for(120_000)
    assert viewer.page.inner_text(".rule code") == "fuse_into_conv"
    assert viewer.position[0] < viewer.position[1]


def test_a_breakpoint_that_no_step_meets_says_so(visit):
    viewer = visit(PAIR)
    viewer.stop_clock()  # or the message fades
    break_on(viewer, "last")
    expect(viewer.page.locator("#toast")).to_contain_text("No step of this run touches last")
    expect(viewer.page.locator("#breakpoints")).to_contain_text("no step")


def test_the_figures_are_those_of_the_graph_in_view(visit):
    viewer = visit(PAIR, "?step=1")
    figures = viewer.page.locator("#timeline .series b")
    viewer.press("b")
    expect(figures).to_have_text(["2", "48 B", "4"])
    viewer.press("a")
    expect(figures).to_have_text(["0", "0 B", "2"])
