import csv

from tests.harness import parse

MODEL = """g (float[1,6,5,4] x) => (float[1,4,6,5] y) {
    [soften] r = Relu(x)
    [flip] t = Transpose<perm=[0,3,1,2]>(r)
    [conv] y = Conv(t, w) }"""


def model():
    return parse(MODEL, weights={"w": (4, 4, 3, 3)})


def test_choosing_one_lights_what_holds_it_and_an_option_removes_it(visit):
    viewer = visit(model())
    viewer.page.click("#remaining-tab")
    viewer.page.click("#remaining-panel .reason")
    assert viewer.classed("remaining") == ["flip"]
    assert viewer.classed("region") == ["soften"]
    assert viewer.classed("blocker") == ["conv", "x"]

    viewer.page.wait_for_selector(".why :text('gone with --io-layout free')")
    viewer.switching(lambda: viewer.page.click(".trial:has-text('--io-layout') button"))
    viewer.page.wait_for_selector("#remaining-panel :text('No Transpose remains')")
    viewer.page.wait_for_selector("#verify-badge[data-status='same']")


def test_names_stay_text_in_the_table_and_the_csv(visit):
    odd = model()
    odd.graph.node[1].name = "=<img src=x>"
    viewer = visit(odd)
    viewer.page.click("#remaining-tab")
    assert viewer.page.inner_text(".why .name") == "=<img src=x>"
    with open(viewer.download("#remaining-csv").path(), newline="") as file:
        (row,) = csv.DictReader(file)
    assert (row["node"], row["removed_by"]) == ("'=<img src=x>", "io-layout free")


def test_a_long_path_leaves_room_for_the_reason(visit):
    deep = model()
    deep.graph.node[2].name = name = "/model/backbone/encoder/stages.0/layers.0/dwconv/Conv"
    viewer = visit(deep)
    viewer.page.click("#remaining-tab")
    shown = viewer.page.locator("#remaining-panel .reason code", has_text=name)
    assert shown.bounding_box()["width"] < 150
