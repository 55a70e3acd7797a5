"""What leaves the page is what it shows."""

import re
from xml.etree import ElementTree

import onnx
from playwright.sync_api import expect

from tests.viewer.panels.test_verify import GATED, WRONG_RULE, badge, wrong  # noqa: F401
from tests.viewer.test_ranges import CHAIN


def test_export_under_a_red_badge_asks_first(visit, wrong):  # noqa: F811
    viewer = visit(GATED, rules=wrong)
    page, downloads = viewer.page, []
    page.on("download", lambda download: downloads.append(download))
    badge(viewer, "different")
    page.click("#export")
    expect(page.get_by_role("dialog")).to_contain_text("The outputs differ")
    viewer.press("Enter")
    expect(page.locator("#culprit")).to_contain_text("careless")
    assert not downloads
    exported = onnx.load(viewer.download("#export", "#export-anyway").path())
    assert "Tanh" in [node.op_type for node in exported.graph.node]


def test_a_rule_that_is_corrected_after_a_skip_applies(visit, wrong):  # noqa: F811
    viewer = visit(GATED, rules=wrong)
    page = viewer.page
    page.click("#find-step")
    viewer.switching(page.get_by_role("button", name="Skip this step").click)
    page.click("#rules-tab")
    expect(page.locator("#rule-text")).to_have_value(WRONG_RULE)
    viewer.type(
        "#rule-text", WRONG_RULE.replace("y = Tanh(x)", "a = Neg(x)  b = Softplus(a)  c = Neg(b)  y = Exp(c)")
    )
    viewer.switching(lambda: page.click("#rule-apply"))
    badge(viewer, "same")
    assert "Softplus" in [node.op_type for node in onnx.load(viewer.download("#export").path()).graph.node]


def test_the_before_view_exports_the_graph_that_it_shows(visit):
    viewer = visit(CHAIN, "?step=1")
    for key, nodes in [("b", 5), ("a", 4)]:
        viewer.press(key)
        assert len(onnx.load(viewer.download("#export-more", "#export-step").path()).graph.node) == nodes


def test_a_shared_file_opens_where_it_was_saved(visit, new_tab, tmp_path):
    viewer = visit(CHAIN)
    viewer.press("ArrowRight", "ArrowRight", "b")
    viewer.download("#export-more", "#export-page").save_as(path := tmp_path / "page.html")
    shared = new_tab().open(path.as_uri())
    assert shared.position[0] == 2 and "view=before" in shared.url
    shared.press("Home", "c")
    assert shared.open(shared.url).position[0] == 0


def test_pictures_carry_the_step_and_the_legend(visit):
    viewer = visit(CHAIN, "?step=1")
    picture = ElementTree.parse(viewer.download("#export-more", "#export-svg").path()).getroot()
    words = " ".join("".join(picture.itertext()).split())
    assert "step 1 of 3" in words and all(name in words for name in ("removed", "added", "edited"))
    assert viewer.page.inner_text("#step-summary") in words
    png = viewer.download("#export-more", "#export-png").path().read_bytes()
    height = int.from_bytes(png[20:24], "big") / 2
    assert height > viewer.page.locator("#graph").bounding_box()["height"] + 50


def test_back_returns_from_a_step_to_its_range(visit):
    viewer = visit(CHAIN)
    page = viewer.page
    page.click("#whole-run")
    page.click("#step-through")
    viewer.press("ArrowRight")
    page.go_back()
    expect(page.locator("#step-summary")).to_contain_text("The whole run")
    page.go_forward()
    expect(page.locator("#step-position")).to_have_text("2 / 3")


def test_the_counts_of_a_range_add_up_with_constant_nodes(visit):
    viewer = visit("""g (float[2] x) => (float[2] y) {
        c = Constant<value = float[2] {3, 4}>()  a = Identity(x)  b = Neg(c)  y = Pow(a, b) }""")
    page = viewer.page
    page.click("#whole-run")
    change = int(re.search(r"−(\d+) nodes", page.inner_text("#step-effects"))[1])
    assert (change, page.inner_text("#range-removed h3 .count")) == (3, "3")
    expect(page.locator("#range-removed")).to_contain_text("1 Constant node")
