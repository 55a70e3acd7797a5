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

    viewer.page.wait_for_selector(".why .chip:has-text('gone with'):has-text('whichever is cheapest')")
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


def test_offers_after_a_skip_only_what_apply_delivers(visit):
    text = """g (float[1,4,6,5] x) => (float[1,6,5,4] y) {
        c = Conv(x, w) [a] a = Transpose<perm=[0,2,3,1]>(c) [b] b = Transpose<perm=[0,3,1,2]>(a)
        d = Conv(b, w) [out] y = Transpose<perm=[0,2,3,1]>(d) }"""
    viewer = visit(parse(text, weights={"w": (4, 4, 1, 1)}), "?step=1")
    viewer.switching(lambda: viewer.page.click("#skip-step"))
    viewer.page.click("#remaining-tab")
    stuck = viewer.page.locator(".why:has-text('No option that was tried removes it') .name")
    stuck.first.wait_for()
    assert sorted(stuck.all_inner_texts()) == ["a", "b"]
    assert "leaves 2," in viewer.page.inner_text(".trial")
    viewer.switching(lambda: viewer.page.click(".trial button"))
    viewer.page.wait_for_selector("#remaining-panel .lead:has-text('2 Transposes')")
    assert sorted(viewer.page.locator(".why .name").all_inner_texts()) == ["a", "b"]


def test_repeats_share_a_line_that_leads_to_each(visit):
    pool = "MaxPool<kernel_shape=[1,2]>"
    layers = " ".join(
        f"[flip{i}] t{i} = Transpose<perm=[0,2,1,3]>(v{i}) [pool{i + 1}] v{i + 1} = {pool}(t{i})"
        for i in range(3)
    )
    viewer = visit(f"g (float[1,2,9,8] x) => (float[?,?,?,?] v3) {{ v0 = {pool}(x) {layers} }}")
    viewer.page.click("#remaining-tab")
    assert viewer.page.locator(".why .times").all_inner_texts() == ["× 3"]
    viewer.page.click("#remaining-panel .reason")
    assert viewer.classed("remaining") == ["flip0", "flip1", "flip2"]
    viewer.page.click(".repeat-choices button:text-is('3')")
    assert viewer.classed("blocker") == ["pool2", "pool3"]
    assert "pool3" in viewer.page.inner_text("#remaining-panel .reason")
