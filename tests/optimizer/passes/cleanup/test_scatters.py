import numpy as np
import pytest

from tests.harness import ops, optimized, reasons

GRID = np.stack(np.indices((3, 3)), -1)


def scattered(indices, attrs="", rows=3):
    updates = ",".join(map(str, (*indices.shape[:-1], *(3, 3, 4)[indices.shape[-1] :])))
    text = f"""g (float[{rows},3,4] x, float[{updates}] v) => (float[{rows},3,4] y) {{
        s = ScatterND{attrs}(x, i, v) y = Neg(s) }}"""
    return optimized(text, weights={"i": indices}, sizes=[{"n": 3}, {"n": 5}])


@pytest.mark.parametrize(
    ("indices", "left"),
    [
        (np.array([[0], [1], [-1]]), []),
        (GRID, []),
        (GRID.reshape(9, 2), ["Reshape"]),
        (np.array([[2], [0], [1]]), ["Gather"]),
        (GRID[..., ::-1], ["Reshape", "Gather"]),
    ],
)
def test_a_scatter_over_everything_goes(indices, left):
    assert ops(scattered(indices)) == [*left, "Neg"]


@pytest.mark.parametrize(("indices", "rows"), [([0, 1], 3), ([0, 1, 2], "n"), ([0, 1, 2], 4)])
def test_a_scatter_that_leaves_something_stays(indices, rows):
    assert "ScatterND" in ops(scattered(np.array(indices)[:, None], rows=rows))


def test_a_row_named_twice_leaves_another():
    assert "ScatterND" in ops(scattered(np.array([[0], [2], [-1]])))


def test_a_reduction_reads_the_old_elements():
    assert "by add" in reasons(scattered(GRID, '<reduction="add">'), "drop_full_scatter")


def computed(body, shape):
    text = f"""g (float[{shape}] x) => (float[{shape}] y)
        <int64 zero = {{0}}, int64 one = {{1}}, int64[1] last = {{-1}}, int64[2] column = {{-1, 1}}> {{
        v = Exp(x) size = Shape(x) n = Gather(size, zero) m = Gather(size, one)
        rows = Range(zero, n, one) columns = Range(zero, m, one) {body} y = ScatterND(x, i, v) }}"""
    return optimized(text)


def grid(first, second):
    return f"""upright = Reshape({first}, column) a = Expand(upright, size) b = Expand({second}, size)
        p = Unsqueeze(a, last) q = Unsqueeze(b, last)"""


@pytest.mark.parametrize("shape", ["n,m", "1,m", "n,1", "300,200", "n,n"])
@pytest.mark.parametrize(
    "body", ["i = Unsqueeze(rows, last)", grid("rows", "columns") + " i = Concat<axis=-1>(p, q)"]
)
def test_indices_may_be_computed_from_the_sizes(body, shape):
    assert ops(computed(body, shape)) == ["Exp"]


def test_a_transposed_grid_is_no_copy():
    assert "ScatterND" in ops(computed(grid("rows", "columns") + " i = Concat<axis=-1>(q, p)", "n,n"))
