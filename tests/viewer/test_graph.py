"""Reading the graph: search, selection, groups, stubs and layouts."""

from onnx import TensorProto, helper
from playwright.sync_api import expect


def layered_model(layers=40, width=16):
    """Modules in a chain. Each has a pair of Transposes that cancel, and reads the one mask."""
    nodes, last = [], "x"
    for layer in range(layers):
        ops = ["Transpose", "Transpose", *["Relu", "Sigmoid"] * (width // 2), "Add"]
        for place, op in enumerate(ops):
            name = f"/net/layers.{layer}/{op}_{place}"
            inputs = [last, "mask"] if op == "Add" else [last]
            nodes.append(helper.make_node(op, inputs, [last := f"{name}_out"], name))
    x, mask, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, [2, 3]) for n in ("x", "mask", last))
    graph = helper.make_graph(nodes, "layered", [x, mask], [y])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def test_nodes_show_their_operator_and_edges_their_shape(visit):
    viewer = visit("residual_block")
    assert viewer.cy("cy.nodes('[name = \"conv_1\"]').data('label')") == "Conv"
    assert viewer.cy("cy.nodes('[name = \"conv_1\"]').incomers('edge').map(e => e.data('label'))") == [
        "[1, 16, 56, 56]"
    ]


def test_the_panel_shows_attributes_inputs_layouts_and_weights(visit):
    viewer = visit("residual_block")
    viewer.click_node("conv_1")
    text = viewer.page.inner_text("#selection")
    for part in ("pads", "[1, 1, 1, 1]", "filter_1", "float32 [16, 16, 3, 3]", "made in NCHW, used in NHWC"):
        assert part in text
    viewer.page.click("text=Show values")
    assert "mean" in viewer.page.inner_text("#selection .tensor:has(pre)")
    expect(viewer.page.locator("#selection pre")).to_be_in_viewport(ratio=0.9)
    viewer.page.click("#selection .chip:has-text('to_nchw_1')")
    assert viewer.classed("selected") == ["to_nchw_1"]
    viewer.press("Escape")
    assert viewer.page.is_hidden("#selection")


def test_search_finds_operators_and_nodes_of_other_steps(visit):
    viewer = visit("residual_block", "?step=99")
    viewer.type("#search", "conv")
    assert viewer.classed("found") == ["conv_1", "conv_2", "conv_3"]
    viewer.type("#search", "to_nhwc_1")
    viewer.press("Enter")
    assert viewer.classed("selected") == ["to_nhwc_1"]
    assert "to_nhwc_1" in viewer.classed("removed")


def test_colours_by_layout(visit):
    viewer = visit("residual_block")
    viewer.page.click("#view-menu")
    viewer.page.click("#colour-layouts")
    assert viewer.classed("channels-first") == ["conv_1", "conv_2", "conv_3"]
    assert {"bias", "relu_1", "skip"} <= set(viewer.classed("channels-last"))


def test_bodies_are_drawn_and_joined_to_their_owner(visit):
    viewer = visit("inside_branches")
    feeders = viewer.cy("cy.nodes('[name = \"choose\"]').incomers('node').map(n => n.data('name'))")
    assert sorted(feeders) == ["p", "q", "training"]
    assert viewer.classed("transpose") == ["to_nchw", "to_nhwc"]


def test_a_large_graph_starts_folded_with_stubs_and_opens_on_a_click(visit):
    viewer = visit(layered_model())
    assert "▸ layers.0" in viewer.classed("group")
    assert not viewer.classed("transpose")
    assert "from mask" in viewer.classed("stub")
    viewer.click_node("▸ layers.1")
    assert viewer.classed("transpose") == ["/net/layers.1/Transpose_0", "/net/layers.1/Transpose_1"]
    viewer.page.click("#trail button:has-text('layers.1')")
    assert not viewer.classed("transpose")


def test_steps_and_searches_show_their_nodes_and_the_canvas_stays_small(visit):
    viewer = visit(layered_model())
    for _ in range(viewer.position[1]):
        viewer.press("ArrowRight")
        assert set(viewer.classed("removed")) & set(viewer.classed("transpose"))
        assert viewer.cy("cy.nodes().length") < 300
    viewer.type("#search", "layers.3/Add")
    viewer.press("Enter")
    assert viewer.classed("selected") == ["/net/layers.3/Add_18"]


def test_the_minimap_and_the_zoom_tools_move_the_view(visit):
    viewer = visit("tf2onnx_unet_raw")
    top, zoom = viewer.cy("[cy.extent().y1, cy.zoom()]")
    viewer.page.click("#minimap", position={"x": 20, "y": 400})
    assert viewer.cy("cy.extent().y1") > top + 2000
    viewer.page.click("#zoom-in")
    assert viewer.cy("cy.zoom()") > zoom
    viewer.page.click("#fit")
    assert viewer.cy("cy.extent().h >= cy.nodes().boundingBox().h")


def test_the_operator_table_counts_and_sorts(visit):
    viewer = visit("residual_block")
    viewer.page.click("#operators-tab")
    first = viewer.page.locator("#operators-panel tbody tr").first.locator("td")
    first.first.wait_for()
    assert first.all_inner_texts() == ["Transpose", "6", "2", "−4"]
    viewer.page.click("#operators-panel th button:has-text('Operator')")
    assert first.first.inner_text() == "Add"
    viewer.page.click("#operators-panel .chip:has-text('fusions')")
    assert first.all_inner_texts() == ["Add", "2", "1", "−1"]


def test_the_theme_reaches_the_canvas(visit):
    viewer = visit("residual_block")
    fill = "cy.nodes('.op').style('background-color')"
    light = viewer.cy(fill)
    viewer.page.click("#more")
    viewer.page.click("#theme")
    assert viewer.cy(fill) != light
    assert viewer.open(viewer.url).cy(fill) != light
