def test_opens_at_step_zero_in_the_changes_view(visit):
    viewer = visit()
    step, last = viewer.position
    assert step == 0 < last
    assert viewer.page.get_attribute("#view-changes", "aria-pressed") == "true"
    assert len(viewer.classed("transpose")) == 6
    assert not viewer.classed("matched")
