"""A step as a picture: alone where it does not fit, one repeat at a time, and without shape arithmetic."""

import pytest
from playwright.sync_api import expect

import passlens
from benchmarks.legibility import MEASURE, Sight
from tests.harness import parse
from viewer.page.share import write_html

CHANGED = ".removed, .added, .edited"


def chain(first, length, op="Hardmax"):
    """From the tensor `{first}0` to `{first}{length}`."""
    return " ".join(f"[{first}_{i}] {first}{i + 1} = {op}({first}{i})" for i in range(length))


# The second Sin repeats the first, thirty rows further down.
FAR_APART = f"""g (float[2,3] x) => (float[2,3] y) {{
    [early] a0 = Sin(x) {chain("a", 30)} [late] b = Sin(x) [cos] c = Cos(b) [join] d0 = Pow(a30, c)
    {chain("d", 20)} y = Erf(d20) }}"""


def layers(number=12, fillers=30):
    """Each layer has an idle Cast, and a Reshape whose sizes are computed. The next layer reads these too."""
    lines = []
    for k in range(number):
        path = f"/net/encoder/layers.{k}/attention/self"
        lines += [
            f'["{path}/Cast"] c{k} = Cast<to=1>(x{k})',
            f'["{path}/Where"] w{k} = NonZero(c{k})',
            f'["{path}/Shape"] s{k} = Shape(w{k})',
            f'["{path}/Abs"] t{k} = Abs(s{k})',
            f'["{path}/Tile"] v{k}_0 = Tile(c{k}, t{k})',
            *(f'["{path}/Hardmax_{i}"] v{k}_{i + 1} = Hardmax(v{k}_{i})' for i in range(fillers)),
            f'["{path}/Expand"] x{k + 1} = Expand(v{k}_{fillers}, t{max(k - 1, 0)})',
        ]
    return parse(f"g (float[2,3] x0) => (float[?,?] x{number}) {{ {' '.join(lines)} }}")


def cast_of(layer):
    return [f"/net/encoder/layers.{layer}/attention/self/Cast"]


def is_legible(viewer):
    return Sight(0, 0, *viewer.page.evaluate(MEASURE)).passes


def names(viewer):
    return viewer.cy("cy.nodes().map(n => n.data('name') || n.data('label'))")


@pytest.mark.parametrize("shared", [False, True])
def test_a_step_that_does_not_fit_is_drawn_on_its_own_and_a_key_shows_it_in_place(
    visit, new_tab, tmp_path, shared
):
    if shared:
        write_html(passlens.optimize(parse(FAR_APART)), tmp_path / "page.html")
    viewer = new_tab().open((tmp_path / "page.html").as_uri()) if shared else visit(FAR_APART)
    viewer.press("ArrowRight")
    assert not viewer.is_in_place and is_legible(viewer)
    assert (viewer.classed("removed"), viewer.classed("matched")) == (["late"], ["early", "late"])
    assert {"x", "cos"} <= set(names(viewer)) and "a_5" not in names(viewer)
    assert "to join" in viewer.classed("stub")
    assert viewer.cy("cy.edges('.new').map(e => [e.source().data('name'), e.target().data('name')])") == [
        ["early", "cos"]
    ]
    viewer.press("i")
    assert viewer.is_in_place and "a_5" in names(viewer) and is_legible(viewer)
    viewer.page.click("#in-place")
    assert "a_5" not in names(viewer)
    viewer.click_node("to join")
    assert viewer.is_in_place and viewer.classed("selected") == ["join"]


def test_a_step_that_fits_keeps_its_place_and_can_be_drawn_alone(visit):
    viewer = visit(f"g (float[2,3] x) => (float[2,3] a20) {{ [idle] a0 = Identity(x) {chain('a', 20)} }}")
    position = "cy.nodes('[name = \"idle\"]').position()"
    before = viewer.cy(position)
    viewer.press("ArrowRight")
    assert viewer.is_in_place and viewer.cy(position) == before and is_legible(viewer)
    viewer.press("i")
    assert sorted(names(viewer)) == ["a_0", "idle", "to a_1", "x"]


@pytest.mark.parametrize(
    ("body", "boxes"),
    [
        (f"a0 = Transpose(x) {chain('a', 40, 'Sin')} y = Transpose(a40)", {"Sin × 40", "Transpose"}),
        (
            " ".join(f"t{i} = Transpose(z{i}) u{i} = Sin(t{i})" for i in range(12))
            + f" s = Max({', '.join(f'u{i}' for i in range(12))}) y = Transpose(s)",
            {"Transpose × 12", "Sin × 12", "Max", "Transpose"},
        ),
    ],
    ids=["tall", "wide"],
)
def test_nodes_share_a_box_where_a_step_is_too_large(visit, body, boxes):
    inputs = ", ".join(f"float[2,3] {name}" for name in ["x", *(f"z{i}" for i in range(12))])
    viewer = visit(f"g ({inputs}) => (float[2,3] y) {{ {body} }}", "?step=1")
    assert set(viewer.cy("cy.nodes(argument).map(n => n.data('label'))", CHANGED)) == boxes
    assert is_legible(viewer)


def test_a_repeated_step_shows_one_layer_and_leads_to_the_others(visit):
    viewer = visit(layers(), passes="cleanup")
    position = viewer.page.locator("#place-position")
    viewer.press("ArrowRight")
    assert viewer.classed("removed") == cast_of(0) and is_legible(viewer)
    expect(position).to_have_text("1 of 12")
    viewer.page.click("#next-place")
    viewer.press("n")
    assert viewer.classed("removed") == cast_of(2)
    expect(viewer.page.locator("#trail")).to_have_text("layers.2")
    viewer.press(*["Shift+N"] * 3)
    expect(position).to_have_text("12 of 12")
    viewer.page.click("#step-panel .chip:has-text('layers.3/')")
    assert viewer.classed("removed") == viewer.classed("selected") == cast_of(3)
    assert not viewer.is_in_place
    assert viewer.open(viewer.url).classed("removed") == cast_of(3)


def test_a_repeated_step_shows_the_layer_that_the_user_was_in_or_filtered_for(visit):
    viewer = visit(layers(), passes="cleanup")
    viewer.type("#search", "layers.7 Hardmax_20")
    viewer.press("Enter", "Escape", "ArrowRight")
    assert viewer.classed("removed") == cast_of(7)
    viewer.type("#filter", "layers.10")
    assert viewer.classed("removed") == cast_of(10)
    viewer.page.click("#first")
    viewer.page.click("#next")
    assert viewer.classed("removed") == cast_of(10)


def test_a_range_that_does_not_fit_shows_every_change_at_one_of_its_places(visit):
    viewer = visit("tf2onnx_unet_raw")
    viewer.press("w")
    seen = set()
    for _ in range(int(viewer.page.inner_text("#place-position").split(" of ")[1])):
        assert Sight(0, 0, *viewer.page.evaluate(MEASURE)).is_clear and viewer.cy("cy.zoom()") >= 0.62
        seen |= set(viewer.classed("removed"))
        viewer.press("n")
    viewer.press("i")
    assert seen == set(viewer.classed("removed"))


def test_shape_arithmetic_is_folded_until_it_is_asked_for(visit):
    viewer = visit(layers(2, 3), passes="cleanup")
    measures = 'cy.nodes(\'[op = "Shape"], [op = "Abs"]\').length'
    assert viewer.cy(measures) == 0
    assert viewer.classed("shapes") == ["▸ 2 shape nodes"] * 4
    viewer.press("h")
    assert (viewer.cy(measures), viewer.classed("shapes")) == (4, [])
    viewer.press("h")
    viewer.click_node("▸ 2 shape nodes")
    assert viewer.cy(measures) == 2


def test_a_step_draws_the_shape_arithmetic_that_it_touches_and_no_other(visit):
    viewer = visit(
        f"""g (float[n,6] x, float[n,6] z) => (float[?,?] y)
        <int64[1] three = {{3}}, int64[1] rest = {{-1}}> {{
        {chain("x", 45).replace("(x0)", "(x)")}
        [measure] s = Shape<end=1>(x) [gather] t = Concat<axis=0>(s, three, rest) [fold] r = Reshape(x45, t)
        f = Flatten(r) w = NonZero(z) [other] o = Shape(w) [tile] y = Tile(f, o) }}"""
    )
    viewer.press("ArrowRight")
    assert {"measure", "gather"} <= set(viewer.classed("removed"))
    viewer.press("i")
    assert {"measure", "gather", "tile"} <= set(names(viewer)) and "other" not in names(viewer)


def test_an_edge_between_folded_layers_carries_the_shape_of_the_data(visit):
    lines = []
    for k in range(12):
        lines += [
            f'["/layers.{k}/Expand"] v{k}_0 = Expand(x{k}, s{max(k - 2, 0)})' if k else "v0_0 = Sin(x0)",
            *(f'["/layers.{k}/Hardmax_{i}"] v{k}_{i + 1} = Hardmax(v{k}_{i})' for i in range(42)),
            f'["/layers.{k}/Sin"] x{k + 1} = Sin(v{k}_42)',
            f'["/layers.{k}/Shape"] s{k} = Shape<start=1>(x{k + 1})',
        ]
    viewer = visit(f"g (float[2,3] x0) => (float[2,3] x12) {{ {' '.join(lines)} }}", passes="fusions")
    viewer.press("h")
    assert set(viewer.cy("cy.nodes('.group').map(n => n.data('caption'))")) == {"[2, 3]"}


@pytest.mark.parametrize("size", [(1440, 900), (1024, 600)])
def test_no_control_lies_over_the_canvas(visit, size):
    viewer = visit(layers(), "?step=1", passes="cleanup")
    viewer.page.set_viewport_size(dict(zip(("width", "height"), size, strict=True)))
    over = """[...document.querySelectorAll("#stage :is(button, input, #legend, #minimap)")].filter(each => {
        const [a, b] = [each.getBoundingClientRect(), cy.container().getBoundingClientRect()];
        return a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    }).map((each) => each.outerHTML)"""
    viewer.page.evaluate(MEASURE)  # the new size has reached the canvas by then
    assert viewer.cy(over) == [] and is_legible(viewer)
    viewer.press("i")
    assert viewer.cy(over) == []


def test_boxes_have_the_names_of_the_card_and_these_tell_the_layers_apart(visit):
    viewer = visit(layers(), "?step=1", passes="cleanup")
    chips = viewer.page.locator("#step-panel .chip.bad").all_inner_texts()
    assert chips[:2] == ["layers.0/…/self/Cast", "layers.1/…/self/Cast"]
    assert viewer.cy("cy.nodes('.removed').data('lines')").split("\n")[0] == chips[0]


def test_rows_of_repeats_name_their_layer(visit):
    lines = [
        f'["/net/layers.{k}/attention/self/Transpose_{i}"] v{3 * k + i + 1} = {op}(v{3 * k + i})'
        for k in range(4)
        for i, op in enumerate(["Transpose", "Transpose", "Hardmax"])
    ]
    viewer = visit(f"g (float[2,3] v0) => (float[2,3] v12) {{ {' '.join(lines)} }}", "?step=1")
    paths = viewer.page.locator("#step-list .repeated .path")
    assert sorted(paths.all_inner_texts()) == [f"layers.{k}" for k in range(4)]


def test_an_edited_box_says_what_it_was(visit):
    viewer = visit(
        """g (float[2,3] x, float[2,3] z) => (float[4,3] y) {
        a = Transpose(x) b = Transpose(z) [join] c = Concat<axis=1>(a, b) y = Transpose(c) }""",
        "?step=1",
    )
    lines = "cy.nodes('[name = \"join\"]').data('lines')"
    assert viewer.cy(lines) == "join\naxis 0\nwas axis 1"
    viewer.press("b")
    assert viewer.cy(lines) == "join\naxis 1"


def test_a_long_graph_gets_its_nodes_as_the_window_comes_near(visit):
    viewer = visit(f"g (float[2,3] a0) => (float[2,3] a300) {{ {chain('a', 300)} }}")
    assert "a_0" in names(viewer) and len(names(viewer)) < 40
    viewer.page.locator("#graph").hover()
    viewer.page.mouse.wheel(0, 15_000)  # beyond the beginning, which is laid out first
    viewer.page.wait_for_function(
        """(cy => cy.extent().y1 > 1e4 && cy.nodes().some(n => Math.abs(n.renderedPosition("y") - 200) < 60))
        (document.getElementById("graph")._cyreg.cy)"""
    )
