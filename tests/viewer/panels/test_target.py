"""The model as its target sees it: the forecast on the page, and the compiler's verdict."""

from playwright.sync_api import expect

import passlens
from tests.harness import parse
from tests.optimizer.debug.test_compilers import needs_qualcomm
from viewer.page.share import write_html

# The compiler wraps the Conv, which cancels `t` and leaves one Transpose behind it.
MIXED = parse(
    """g (float[1,4,5,3] x) => (float[1,3,4,5] y) {
        [t] a = Transpose<perm=[0,3,1,2]>(x)  [conv] c = Conv(a, w)  [odd] d = Det(m)  [slow] s = Acos(c)
        [last] y = Relu(s)
    }""",
    weights={"w": (3, 3, 1, 1), "m": (2, 2)},
)


def total(page, label):
    return page.locator("#totals .total").filter(has_text=label).locator("div")


@needs_qualcomm
def test_nine_sqrts_leave_the_cpu_and_the_compiler_confirms_one_piece(visit):
    viewer = visit("tf2onnx_cyclegan_groupnorm")
    page = viewer.page
    expect(page.locator("#target-note")).to_contain_text("An NPU needs one")
    expect(page.locator("#target-tab")).to_be_hidden()

    page.click("#target")
    viewer.switching(page.get_by_role("menuitem", name="Qualcomm NPU").click)
    expect(total(page, "on the CPU")).to_have_text("9 → 0")
    expect(total(page, "pieces")).to_have_text("10 → 1")
    page.click("#view-menu")
    page.click("#unfold-all")
    assert viewer.cy("cy.nodes('.on-cpu').map(n => n.data('op'))") == ["Sqrt"] * 9

    page.click("#target-tab")
    expect(page.locator("#target-cpu b")).to_have_text("9 Sqrts")
    page.locator("#target-cpu .chip").first.click()
    expect(page.locator("#on-target")).to_contain_text("On the CPU: it has rank 5")

    page.locator("#step-list .gain.on-cpu").first.click()
    left = page.locator("#timeline .series > div").filter(has_text="On the CPU").locator("b")
    seen = {left.inner_text()}
    while "0" not in seen:
        assert viewer.position[0] < viewer.position[1]
        viewer.press("ArrowRight")
        seen.add(left.inner_text())
    viewer.press("End")
    expect(page.locator("#target-cpu")).to_contain_text("Nothing.")
    assert not viewer.classed("on-cpu")

    expect(page.locator("#legend")).to_contain_text("Forecast for qnn")
    page.click("#target-compile")
    expect(page.locator("#target-verdict")).to_contain_text("pieces from 10 to 1")
    expect(page.locator("#legend")).to_contain_text("Measured for qnn")
    page.reload()
    expect(viewer.finished().page.locator("#legend")).to_contain_text("Measured for qnn")


@needs_qualcomm
def test_another_chip_is_forecast_and_compiled(visit):
    viewer = visit(MIXED, target="qnn", stop_after=0)
    page = viewer.page
    page.click("#target-tab")
    expect(page.locator("#target-platform")).to_have_text("Snapdragon 8 Gen 3, float16")
    page.get_by_label("Chip").focus()
    page.keyboard.type("QCS6")
    viewer.switching(lambda: page.click("#target-forecast"))
    expect(page.locator("#legend")).to_contain_text("Forecast for qnn (QCS6490, which has no float16)")
    expect(page.locator("#result-fails")).to_contain_text("QCS6490 has no float16")
    page.click("#target-compile")
    expect(page.locator("#target-verdict")).to_contain_text("quantize the model first")


def test_the_shared_file_has_the_forecast(new_tab, tmp_path):
    write_html(passlens.optimize(MIXED, target="qnn", stop_after=0), tmp_path / "page.html")
    viewer = new_tab().open((tmp_path / "page.html").as_uri())
    page = viewer.page
    expect(page.locator("#target")).to_have_text("qnn")
    assert (viewer.classed("on-cpu"), viewer.classed("cancelled")) == (["slow"], ["t"])
    expect(total(page, "pieces")).to_have_text("2 → 2")
    viewer.click_node("last")
    expect(page.locator("#on-target")).to_contain_text("In piece 2 of 2.The compiler adds 1 Transpose here")
    page.click("#remaining-tab")
    expect(page.locator("#remaining-panel .lead")).to_have_text(
        ["1 node on the CPU", "1 Transpose on qnn, moving 120 B"]
    )


def test_bad_sizes_and_a_missing_compiler_get_a_line_and_sizes_can_be_pinned(visit, monkeypatch):
    monkeypatch.setenv("PASSLENS_RKNN_PYTHON", "/no/python")
    viewer = visit("g (float[n,3] x) => (float[n,3] y) { y = Relu(x) }", target="rknn")
    page = viewer.page
    page.click("#target-tab")
    expect(page.get_by_label("x, axis 0")).to_have_value("1")
    page.click("#target-compile")
    expect(page.locator("#target-panel .notice.bad")).to_contain_text("there is no Python at /no/python")
    box = page.get_by_label("x, axis 0")
    for typed in ("-1", ""):
        viewer.type(box, typed)
        page.click("#target-compile")
        expect(page.locator("#target-panel .notice.bad")).to_contain_text("give axis 0 of x a number")
    viewer.type(box, "2")
    viewer.switching(lambda: page.click("#target-pin"))
    assert viewer.cy("cy.edges().map(e => e.data('label'))") == ["[2, 3]"] * 2
    expect(page.locator("#target-compile")).to_be_visible()
    expect(page.locator("#target-pin")).to_be_hidden()


def test_the_first_picture_does_not_wait_for_the_forecast(client):
    asking = client(MIXED, target="qnn")
    asking.sessions.get("home").result()
    first = asking.get("/api/runs/home/feed?start=0").json
    assert first["entries"] and not first["finished"] and "target" not in first
    last = asking.get(f"/api/runs/home/feed?start={len(first['entries'])}").json
    assert last["finished"] and last["totals"][0][3:] == [1, 2]
