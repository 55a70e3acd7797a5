"""Moving through a run, and what each step shows."""

import pytest

import passlens
from optimizer.engine.trace import Rewire
from viewer.runs.samples import catalogue, sample_path

POSITIONS = "Object.fromEntries(cy.nodes().map(n => [n.id(), [n.position('x'), n.position('y')]]))"
IN_VIEW = """cy.nodes(argument).filter(n => {
    const { x, y } = n.renderedPosition();
    return x > 0 && y > 0 && x < cy.width() && y < cy.height();
}).length"""


def labels(nodes):
    return sorted(node.label for node in nodes if node.op != "Constant")


def test_opens_on_a_sample_at_step_zero_in_the_changes_view(visit):
    viewer = visit()
    assert viewer.position == (0, len(passlens.optimize(sample_path("tour")).steps))
    assert viewer.page.get_attribute("#view-changes", "aria-pressed") == "true"
    assert len(viewer.classed("transpose")) == 8
    assert not viewer.classed("matched")


@pytest.mark.parametrize("sample", ["tour", "inside_branches", "fork_and_concat"])
def test_each_step_lights_its_nodes_and_brings_them_into_view(visit, sample):
    viewer = visit(sample)
    for step in passlens.optimize(sample_path(sample)).steps:
        viewer.press("ArrowRight")
        assert viewer.position[0] == step.index
        assert viewer.classed("removed") == labels(step.removed)
        assert viewer.classed("added") == labels(step.added)
        assert viewer.page.text_content("#step-summary") == step.summary.replace("`", "")
        if labels(step.matched):
            assert viewer.classed("matched") == labels(step.matched)
            assert viewer.cy(IN_VIEW, ".matched, .added") > 0


def test_survivors_keep_their_place_and_nothing_overlaps(visit):
    viewer = visit("tf2onnx_unet_raw")
    before = viewer.cy(POSITIONS)
    overlaps = """cy.nodes().toArray().map(n => n.boundingBox({ includeLabels: false })).filter((a, i, all) =>
        all.slice(0, i).some(b => a.x1 < b.x2 && b.x1 < a.x2 && a.y1 < b.y2 && b.y1 < a.y2)).length"""
    for _ in range(viewer.position[1]):
        viewer.press("ArrowRight")
        if not viewer.is_in_place:
            continue
        now = viewer.cy(POSITIONS)
        assert {id: now[id] for id in before if id in now} == {id: before[id] for id in now if id in before}
        assert viewer.cy(overlaps) == 0
        assert viewer.cy("cy.edges().every(e => e.source().position('y') < e.target().position('y'))")
        before = now
    assert viewer.is_in_place and len(viewer.classed("transpose")) == 2


def test_nodes_that_changed_places_read_from_top_to_bottom_afterwards(visit):
    viewer = visit(
        """g (int8[2,3] x, int8[2,3] z) => (float[3,2] y) <float s = {0.5}> {
        a = DequantizeLinear(x, s) b = Transpose(a)
        c = DequantizeLinear(z, s) d = Transpose(c) y = Sub(b, d) }""",
        skip_rule="permute_region",
    )
    viewer.press("ArrowRight")
    first = viewer.classed("edited")
    downwards = """cy.nodes().filter(n => argument.includes(n.data('name')))
        .sort((a, b) => a.position('y') - b.position('y')).map(n => n.data('label'))"""
    before, after = ["DequantizeLinear", "Transpose"], ["Transpose", "DequantizeLinear"]
    for key, order in [("a", after), ("b", before), ("ArrowRight", after)]:
        viewer.press(key)
        assert viewer.cy(downwards, first) == order


def test_before_and_after_show_one_side_each(visit):
    viewer = visit("cancelling_pair")
    while not viewer.classed("added"):
        viewer.page.click("#next")
    removed, added = viewer.classed("removed"), viewer.classed("added")
    viewer.page.click("#view-before")
    assert (viewer.classed("removed"), viewer.classed("added")) == (removed, [])
    viewer.press("a")
    assert (viewer.classed("removed"), viewer.classed("added")) == ([], added)


def test_buttons_slider_timeline_and_list_all_move(visit):
    viewer = visit("tour")
    page, last = viewer.page, viewer.position[1]
    steps = passlens.optimize(sample_path("tour")).steps
    second_pass = next(step.index for step in steps if step.pass_name != steps[0].pass_name)
    moves = [("last", last), ("previous", last - 1), ("first", 0), ("next", 1)]
    for control, step in moves:
        page.click(f"#{control}")
        assert viewer.position[0] == step
    for key, step in [("Shift+ArrowRight", second_pass), ("Shift+ArrowLeft", 1)]:
        viewer.press(key)
        assert viewer.position[0] == step
    slider = page.locator("#slider").bounding_box()
    band = page.locator("#pass-strip button").first.bounding_box()
    end_of_pass = band["x"] + band["width"]
    page.mouse.click(end_of_pass, slider["y"] + slider["height"] / 2)
    viewer.press("ArrowLeft")
    assert viewer.position[0] == second_pass - 2
    page.wait_for_selector("#plot .scatterlayer .trace", state="attached")
    box = page.locator("#plot").bounding_box()
    page.mouse.move(end_of_pass, box["y"] + 20)
    page.wait_for_selector(f"#plot .hovertext:has-text('Step {second_pass - 1}')")
    page.mouse.click(box["x"] + box["width"] - 2, box["y"] + 20)
    assert viewer.position[0] == last
    page.click("#step-list .step:has-text('As loaded')")
    assert viewer.position[0] == 0


def test_the_url_keeps_step_view_and_selection(visit):
    viewer = visit("tour", "?step=2")
    assert viewer.position[0] == 2
    viewer.press("ArrowRight", "b")
    viewer.click_node("conv_2")
    viewer.open(viewer.url)
    assert viewer.position[0] == 3
    assert viewer.page.get_attribute("#view-before", "aria-pressed") == "true"
    assert viewer.classed("selected") == ["conv_2"]


@pytest.mark.parametrize(("query", "is_last"), [("?step=9999", True), ("?step=x&node=1e9", False)])
def test_a_step_that_does_not_exist_opens_the_nearest(visit, query, is_last):
    step, last = visit("tour", query).position
    assert step == (last if is_last else 0)


def test_plays_until_a_breakpoint(visit):
    viewer = visit("tour")
    steps = passlens.optimize(sample_path("tour")).steps
    rewired = [[change.node for change in step.changes if isinstance(change, Rewire)] for step in steps]
    goal = next(step.index for step in steps if "norm" in labels([*step.matched, *rewired[step.index - 1]]))
    viewer.type("#filter", "norm")
    viewer.press("Enter")
    viewer.stop_clock()
    viewer.page.click("#play")
    viewer.page.clock.run_for(60_000)
    assert viewer.position[0] == goal < len(steps)


def test_filters_steps_and_folds_repeats(visit):
    viewer = visit("tf2onnx_unet_raw")
    steps = passlens.optimize(sample_path("tf2onnx_unet_raw")).steps
    viewer.type("#filter", "merge_transposes")
    merges = sum(step.rule == "merge_transposes" for step in steps)
    assert viewer.page.locator("#step-list .repeats").all_text_contents() == [f"merge transposes× {merges}"]
    viewer.type("#filter", "no such thing")
    assert "No step touches that" in viewer.page.inner_text("#step-list")


def test_a_step_links_to_the_source_of_its_rule(visit):
    viewer = visit("cancelling_pair", "?step=1")
    viewer.page.click("#rule-source")
    assert "def merge_transposes" in viewer.page.inner_text("dialog")


def test_a_shape_chain_shows_its_formula_and_matrix(visit):
    steps = passlens.optimize(sample_path("shape_arithmetic")).steps
    step = next(s for s in steps if len(s.details.get("matrix", {}).get("columns", ())) > 1)
    viewer = visit("shape_arithmetic", f"?step={step.index}")
    assert viewer.page.inner_text("#formula") == step.details["formula"]
    cells = [str(number) for row in step.details["matrix"]["rows"] for number in row]
    assert viewer.page.locator("#matrix td").all_inner_texts() == cells


def test_a_region_opens_into_its_operators(visit):
    step = next(s for s in passlens.optimize(sample_path("fork_and_concat")).steps if "region" in s.details)
    viewer = visit("fork_and_concat", f"?step={step.index}")
    assert viewer.page.locator("#region-operators button").count() == len(step.details["operators"])
    viewer.page.click("#region-operators button:has-text('Concat')")
    assert viewer.classed("selected") == ["join"]


def test_in_place_a_region_too_large_for_the_window_opens_on_a_removed_transpose(visit):
    chain = " ".join(f"v{i + 1} = Sin(v{i})" for i in range(30))
    text = f"""g (float[6] x, float[6] z) => (float[6,2] y) <int64[1] first = {{0}}> {{
        a = Unsqueeze(x, first) b = Unsqueeze(z, first) v0 = Concat<axis=0>(a, b)
        {chain} y = Transpose(v30) }}"""
    viewer = visit(text, "?step=1")
    viewer.press("i")
    assert viewer.cy(IN_VIEW, ".edited") < len(viewer.classed("edited"))
    assert viewer.cy(IN_VIEW, ".removed.transpose") > 0


def test_every_sample_opens_from_the_menu_and_has_something_to_show(visit):
    viewer = visit()
    for sample in catalogue():
        viewer.page.click("#model")
        viewer.switching(
            lambda title=sample["title"]: viewer.page.get_by_role("menuitem", name=title).click()
        )
        assert viewer.page.inner_text("#model") == f"{sample['name']}.onnx"
        viewer.press("End")
        assert viewer.position[0] > 0
