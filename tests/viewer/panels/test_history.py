MODEL = """g (float[2,3,4] x) => (float[4,3,2] y) {
    [first] t = Transpose<perm=[1,0,2]>(x)
    [second] y = Transpose<perm=[2,0,1]>(t) }"""


def test_leads_from_an_original_node_to_its_heir_and_back(visit):
    viewer = visit(MODEL)
    viewer.click_node("first")
    viewer.page.wait_for_selector("#history :text('Step 1 removed it')")
    viewer.page.click("#history .chips button")
    origins = viewer.page.wait_for_selector("#history .chips:has-text('It stands for')")
    assert "first" in origins.inner_text() and "second" in origins.inner_text()
    assert viewer.position[0] == 1


def test_the_html_file_knows_the_history_too(visit, new_tab, tmp_path):
    visit(MODEL).download("#export-more", "#export-page").save_as(tmp_path / "page.html")
    shared = new_tab().open((tmp_path / "page.html").as_uri())
    shared.click_node("second")
    shared.page.click("#history .events button")
    assert shared.position[0] == 1


def test_a_cancelled_transpose_has_no_heir(visit):
    viewer = visit("""g (float[2,3] x) => (float[2,3] y) {
        [first] t = Transpose(x) r = Relu(t) [second] y = Transpose(r) }""")
    viewer.click_node("first")
    viewer.page.wait_for_selector("#history :text('cancelled out')")
    assert "lives on" not in viewer.page.inner_text("#history")
