"""Several steps as one change, and the moves that lead past single steps."""

import itertools
from urllib.parse import parse_qsl, urlsplit

import onnx
import pytest
from playwright.sync_api import expect

import passlens
from tests.harness import parse
from tests.viewer.conftest import model_of
from viewer.page.share import write_html

# The first merge makes a Transpose that the second removes.
CHAIN = """g (float[2,3,4,5] x) => (float[?,?,?,?] y) {
    [first] a = Transpose<perm=[1,0,2,3]>(x) [second] b = Transpose<perm=[0,2,1,3]>(a)
    [third] c = Transpose<perm=[0,1,3,2]>(b) [fourth] d = Transpose<perm=[0,2,1,3]>(c)
    [keep] y = Hardmax(d) }"""
UNET = "tf2onnx_unet_raw"


def run_of(source):
    return passlens.optimize(model_of(source))


def difference(result, start, end):
    """The names of the nodes that only one of the two graphs has, read from snapshots."""
    before, after = (
        {node.key: node.label for node in result.trace.at(step).nodes if node.op != "Constant"}
        for step in (start, end)
    )
    return [
        sorted(one[key] for key in one.keys() - other) for one, other in [(before, after), (after, before)]
    ]


def lit(viewer):
    """In the whole graph."""
    if not viewer.is_in_place:
        viewer.page.click("#in-place")
    return [viewer.classed("removed"), viewer.classed("added")]


def ends(viewer):
    query = dict(parse_qsl(urlsplit(viewer.url).query))
    return tuple(int(query[name]) for name in ("from", "step") if name in query)


def rounds(result):
    groups = (list(steps) for _, steps in itertools.groupby(result.steps, lambda step: step.pass_name))
    return [(steps[0].pass_name, steps[0].index - 1, steps[-1].index) for steps in groups]


def layers(number, fillers):
    """Each has a pair of Transposes that cancel."""
    lines = []
    for layer in range(number):
        ops = ["Transpose", "Transpose", *["Hardmax"] * fillers]
        for place, op in enumerate(ops):
            index = layer * len(ops) + place
            lines.append(f"v{index + 1} = {op}(v{index})")
    model = parse(f"g (float[2,3] v0) => (float[2,3] v{len(lines)}) {{ {' '.join(lines)} }}")
    for index, node in enumerate(model.graph.node):
        node.name = f"/layers.{index // (fillers + 2)}/{node.op_type}_{index}"
    return model


@pytest.mark.parametrize("sample", ["tour", "inside_branches", UNET])
def test_any_range_shows_the_difference_of_its_ends(visit, sample):
    result, viewer = run_of(sample), visit(sample)
    last = len(result.steps)
    viewer.press("w")
    assert (ends(viewer), lit(viewer)) == ((0, last), difference(result, 0, last))
    for start, end in [(1, last - 1), (last // 2, last // 2 + 2)] if last > 3 else []:
        viewer.type("#range-first", str(start + 1))
        viewer.type("#range-last", str(end))
        viewer.press("Enter")
        assert (ends(viewer), lit(viewer)) == ((start, end), difference(result, start, end))
        assert viewer.position == (end, last)


def test_what_comes_and_goes_inside_does_not_show(visit):
    result = run_of(CHAIN)
    made = [node.key for step in result.steps for node in step.added]
    passing = [node.key for step in result.steps for node in step.removed if node.key in made]
    viewer = visit(CHAIN, f"?from=0&step={len(result.steps)}")
    assert passing and not set(passing) & set(viewer.cy("cy.nodes().map(n => n.data('key'))"))
    assert viewer.classed("removed") == ["first", "fourth", "second", "third"]
    assert set(viewer.classed("matched")) >= {"first", "second"}
    assert (viewer.cy("cy.edges('.cut').length"), viewer.cy("cy.edges('.new').length")) == (5, 2)


def test_views_selection_search_and_reload_keep_the_range(visit):
    result, viewer = run_of(CHAIN), visit(CHAIN)
    whole = (0, len(result.steps))
    viewer.page.click("#whole-run")
    removed, added = lit(viewer)
    viewer.page.click("#view-before")
    assert lit(viewer) == [removed, []]
    viewer.press("a")
    assert lit(viewer) == [[], added]
    viewer.press("/")
    viewer.page.keyboard.type("second")
    viewer.press("Enter")
    viewer.open(viewer.url)
    assert (ends(viewer), lit(viewer), viewer.classed("selected")) == (whole, [removed, added], ["second"])
    expect(viewer.page.locator("#selection")).to_contain_text("Removed in step")
    before = onnx.load(viewer.download("#export-more", "#export-from").path())
    assert len(before.graph.node) == 5
    viewer.press("ArrowLeft")
    assert ends(viewer) == (whole[1] - 1,)


@pytest.mark.parametrize(
    ("query", "expected"),
    [("from=3&step=2", (2,)), ("from=1&step=2", (2,)), ("from=x&step=3", (3,)), ("from=-4&step=3", (3,))],
)
def test_ends_that_make_no_range_show_the_step(visit, query, expected):
    assert ends(visit("tour", f"?{query}")) == expected


def test_a_pass_its_rules_and_its_repeats_lead_to_single_steps(visit):
    result, viewer = run_of(UNET), visit(UNET)
    page = viewer.page
    start, end = next(each[1:] for each in rounds(result) if each[0] == "transposes")
    merges = [step.index for step in result.steps if step.rule == "merge_transposes"]
    page.click(".pass-head:has([value=transposes]) button")
    assert (ends(viewer), lit(viewer)) == ((start, end), difference(result, start, end))
    row = page.locator("#range-rules .rule-row", has_text="merge transposes")
    expect(row).to_contain_text(f"× {len(merges)}")
    row.click()
    assert viewer.classed("chosen")
    viewer.press("Tab", "Enter")
    assert (ends(viewer), viewer.classed("chosen")) == ((merges[0],), [])
    page.click("#step-list .repeats:has-text('merge transposes')")
    assert ends(viewer) == (merges[0] - 1, merges[-1])
    viewer.press("p")
    assert ends(viewer) == (start, end)
    page.click("#step-through")
    assert ends(viewer) == (start + 1,)


def test_a_pass_of_several_rounds_offers_them_all(visit):
    sample = "torchscript_shufflenetv2"
    every, viewer = rounds(run_of(sample)), visit(sample)
    own = [each for each in every if each[0] == "cleanup"]
    assert len(own) > 1
    viewer.page.locator("#pass-strip button").nth(every.index(own[0])).click()
    assert ends(viewer) == own[0][1:]
    viewer.page.click("#rounds button:has-text('All')")
    assert ends(viewer) == (own[0][1], own[-1][2])


def test_dragging_over_the_timeline_shows_a_range_in_either_direction(visit):
    viewer = visit(UNET)
    _, start, end = rounds(run_of(UNET))[1]
    band = viewer.page.locator("#pass-strip button").nth(1).bounding_box()
    left, right, y = band["x"], band["x"] + band["width"], band["y"] + band["height"] + 12
    for first, second in [(left, right), (right, left)]:
        viewer.press("Home")
        viewer.page.mouse.move(first, y)
        viewer.page.mouse.down()
        viewer.page.mouse.move(second, y, steps=3)
        viewer.page.mouse.up()
        assert ends(viewer) == (start, end)
    viewer.page.mouse.click(right, y)
    assert ends(viewer) == (end,)


def test_a_short_pass_has_room_beside_a_long_one(visit):
    model = layers(60, 1)
    model.graph.node.append(onnx.helper.make_node("Relu", ["v0"], ["unused"]))
    viewer = visit(model)
    short, long = (each.bounding_box()["width"] for each in viewer.page.locator("#pass-strip button").all())
    assert viewer.position[1] > 60 and long > short > 24


def test_folded_groups_count_what_a_range_removes(visit):
    viewer = visit(layers(5, 100))
    viewer.page.click(".pass-head:has([value=transposes]) button")
    assert viewer.classed("removed") == [f"▸ layers.{layer}" for layer in range(5)]
    viewer.page.click("#range-removed button:has-text('Transpose')")
    picture = viewer.download("#export-more", "#export-svg").path().read_text(encoding="utf-8")
    assert [picture.count(text) for text in (">−2<", "2 → 0 Transposes", ">× 2<")] == [5, 5, 5]


def test_buttons_and_keys_go_through_the_steps_that_remove_a_transpose(visit):
    viewer = visit("tour")
    wanted = [s.index for s in run_of("tour").steps if any(node.op == "Transpose" for node in s.removed)]
    for step in wanted:
        viewer.page.click("#next-transpose")
        assert viewer.position[0] == step
    expect(viewer.page.locator("#next-transpose")).to_have_attribute("aria-disabled", "true")
    viewer.page.click("#previous-transpose")
    viewer.press("k", "j")
    assert viewer.position[0] == wanted[-2]
    viewer.press("w", "w")
    assert ends(viewer) == (wanted[-2],)


def test_the_first_card_offers_the_steps_that_gained_most(visit):
    viewer = visit(UNET)
    totals = run_of(UNET).trace.totals()
    summary = f"from {totals[0].transposes} to {totals[-1].transposes}"
    expect(viewer.page.locator("#step-summary")).to_contain_text(summary)
    expect(viewer.page.locator("#best-steps button")).to_have_count(3)
    viewer.page.locator("#best-steps button").first.click()
    gains = [a.transpose_bytes - b.transpose_bytes for a, b in itertools.pairwise(totals)]
    assert gains[viewer.position[0] - 1] == max(gains)


def test_the_shared_file_shows_ranges(new_tab, tmp_path):
    result = run_of("tour")
    write_html(result, path := tmp_path / "shared.html")
    viewer = new_tab().open(f"{path.as_uri()}?from=1&step=6")
    assert lit(viewer) == difference(result, 1, 6)
    viewer.page.click("#whole-run")
    assert lit(viewer) == difference(result, 0, len(result.steps))
