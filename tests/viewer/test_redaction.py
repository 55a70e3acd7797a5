"""The shared file holds no weights, wherever a model keeps them."""

import onnx
import pytest

import passlens
from tests.harness import parse
from viewer.page.share import html_of, write_html

HEADER = '<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 3, "vendor" : 1]>'
NODES = [
    "ai.onnx.ml.LinearRegressor<coefficients=[0.731942, 2.0], intercepts=[1.0], targets=1>",
    "ai.onnx.ml.Scaler<offset=[731942.0], scale=[1.0]>",
    'ai.onnx.ml.CategoryMapper<cats_int64s=[731942], cats_strings=["x731942"]>',
    "ai.onnx.ml.TreeEnsembleRegressor<nodes_values_as_tensor=float[2]{731942, 1}>",
    "vendor.Layer<weights=[0.731942, 0.5], kernel=[3, 3]>",
    f'vendor.Context<blob="{"731942" * 9}">',
    'TfIdfVectorizer<mode="TF", min_gram_length=1, max_gram_length=1, max_skip_count=0, ngram_counts=[0],'
    " ngram_indexes=[0], pool_int64s=[731942]>",
]


def model_with(node):
    return parse(f"{HEADER} g (float[1,2] x) => (float[?,?] y) {{ a = {node}(x)  y = Identity(a) }}")


@pytest.mark.parametrize("node", NODES)
def test_attributes_that_hold_weights_show_only_on_the_live_page(node, client, tmp_path):
    write_html(passlens.optimize(model_with(node)), tmp_path / "page.html")
    assert "731942" not in (tmp_path / "page.html").read_text(encoding="utf-8")
    web = client(model_with(node))
    html_of(web.sessions.get("home"))
    assert "731942" in web.get("/api/runs/home/feed").text


def test_settings_stay(tmp_path):
    write_html(passlens.optimize(model_with(NODES[4])), tmp_path / "page.html")
    assert '["kernel","[3, 3]"]' in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_comparison_spells_out_no_weights(client, tmp_path):
    text = f"{HEADER} g (float[1,2] x) => (float[?,?] y) <float[2] b = {{0.731942, 1}}> {{ NODE }}"
    text = text.replace("NODE", f"a = Add(x, b)  y = {NODES[0]}(a)")
    onnx.save(parse(text.replace("0.731942", "0.1")), tmp_path / "other.onnx")
    web = client(parse(text))
    run = web.post("/api/runs/home/compare", json={"path": str(tmp_path / "other.onnx")}).json["run"]
    page = html_of(web.sessions.get(run))
    assert "coefficients has other elements" in page and "0.731942" not in page
