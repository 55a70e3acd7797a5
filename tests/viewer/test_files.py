"""Models in and out of the page."""

import json
import zipfile
from xml.etree import ElementTree

import onnx
import pytest

import passlens
from tests.harness import assert_same_outputs, parse, random_feeds
from viewer.page.share import write_html
from viewer.runs.samples import sample_path

HOSTILE = "<img src=x onerror=window.hit=1></script><!--"


def send(viewer, *paths):
    viewer.switching(lambda: viewer.page.set_input_files("#upload input", paths))


def assert_equivalent(path, model):
    original = onnx.load(path)
    assert_same_outputs(original, model, random_feeds(original), tolerance=1e-4)


def test_exports_the_final_model_in_one_click(visit):
    download = visit("tf2onnx_unet_raw").download("#export")
    assert download.suggested_filename == "tf2onnx_unet_raw.optimized.onnx"
    model = onnx.load(download.path(), format="protobuf")
    assert sum(node.op_type == "Transpose" for node in model.graph.node) == 2
    assert_equivalent(sample_path("tf2onnx_unet_raw"), model)


def test_exports_a_step_the_report_and_pictures(visit):
    viewer = visit("residual_block", "?step=1")
    result = passlens.optimize(sample_path("residual_block"))

    def exported(kind):
        return viewer.download("#export-more", f"#export-{kind}").path().read_bytes()

    assert onnx.load_from_string(exported("step")) == result.model_at(1)
    assert json.loads(exported("report")) == json.loads(json.dumps(result.report()))
    assert exported("png").startswith(b"\x89PNG")
    alone = list(ElementTree.fromstring(exported("svg")).itertext())
    viewer.press("i")
    texts = list(ElementTree.fromstring(exported("svg")).itertext())
    assert (alone.count("Transpose"), texts.count("Transpose")) == (4 + 1, 6 + 1)  # one is the legend's
    assert "NHWC → NCHW  [0, 3, 1, 2]" in texts


@pytest.mark.parametrize("zipped", [False, True])
def test_external_data_goes_in_and_out_whole(visit, tmp_path, zipped):
    files = [tmp_path / "big.onnx", tmp_path / "big.data"]
    onnx.save(
        onnx.load(sample_path("residual_block")), files[0], save_as_external_data=True, location="big.data"
    )
    if zipped:
        with zipfile.ZipFile(tmp_path / "big.zip", "w") as archive:
            for file in files:
                archive.write(file, f"folder/{file.name}")
    viewer = visit()
    send(viewer, *([tmp_path / "big.zip"] if zipped else files))
    zipfile.ZipFile(viewer.download("#export").path()).extractall(tmp_path / "out")
    assert_equivalent(files[0], onnx.load(tmp_path / "out" / "big.optimized.onnx"))


def test_opens_by_path_and_by_drop_and_a_reload_keeps_the_model(visit):
    viewer = visit()
    viewer.page.click("#open")
    viewer.type("#model-path", str(sample_path("attention")))
    viewer.switching(lambda: viewer.press("Enter"))
    assert viewer.page.inner_text("#model") == "attention.onnx"
    drop = """bytes => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], "dropped.onnx"));
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
    }"""
    viewer.switching(lambda: viewer.page.evaluate(drop, list(sample_path("cancelling_pair").read_bytes())))
    viewer.press("ArrowRight")
    viewer.open(viewer.url)
    assert (viewer.page.inner_text("#model"), viewer.position[0]) == ("dropped.onnx", 1)


def test_opens_onnx_text(visit, tmp_path):
    (tmp_path / "pair.onnxtxt").write_text(onnx.printer.to_text(onnx.load(sample_path("cancelling_pair"))))
    viewer = visit()
    send(viewer, tmp_path / "pair.onnxtxt")
    assert len(viewer.classed("transpose")) == 4


def test_a_bad_file_gets_one_line_and_the_open_model_stays(visit, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(sample_path("tour").read_bytes()[:999])
    viewer = visit("residual_block", "?step=1")
    viewer.page.set_input_files("#upload input", tmp_path / "cut.onnx")
    line = viewer.page.inner_text("#toast").strip()
    assert "cut.onnx" in line and "\n" not in line and "passlens-" not in line
    viewer.press("ArrowRight")
    assert (viewer.page.inner_text("#model"), viewer.position[0]) == ("residual_block.onnx", 2)


def test_a_link_to_a_forgotten_run_says_so_and_opens_the_first_model(visit):
    viewer = visit("attention", "?run=gone")
    assert "open it again" in viewer.page.inner_text("#toast")
    assert viewer.page.inner_text("#model") == "attention.onnx"


def test_the_html_file_steps_without_server_or_weights(visit, new_tab, tmp_path):
    viewer = visit("tour", "?step=2")
    path = tmp_path / "shared.html"
    viewer.download("#export-more", "#export-page").save_as(path)
    offline = new_tab()
    requests = []
    offline.page.on("request", lambda request: requests.append(request.url))
    offline.open(f"{path.as_uri()}?step=1").press("ArrowRight")
    assert offline.position == viewer.position
    assert offline.classed("removed") == viewer.classed("removed") != []
    offline.page.wait_for_selector("#plot .scatterlayer .trace", state="attached")
    offline.page.click("#operators-tab")
    offline.page.wait_for_selector("#operators-panel td:text-is('Conv')")
    assert offline.page.is_hidden("#export")
    assert not [url for url in requests if url.startswith("http")]
    scale = next(t for t in onnx.load(sample_path("tour")).graph.initializer if t.name == "scale")
    assert f"{onnx.numpy_helper.to_array(scale)[0]:.6g}" not in path.read_text(encoding="utf-8")


def test_names_stay_text_live_and_offline(visit, new_tab, tmp_path):
    model = parse("g (float[n,3] x) => (float[n,3] y) { a = Transpose(x) b = Transpose(a) y = Relu(b) }")
    model.graph.name = model.producer_name = HOSTILE
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = HOSTILE
    for index, node in enumerate(model.graph.node):
        node.name = f"{HOSTILE}{index}"
    write_html(passlens.optimize(model), tmp_path / "page.html")
    for viewer in (visit(model), new_tab().open((tmp_path / "page.html").as_uri())):
        viewer.press("ArrowRight")
        viewer.type("#search", "onerror")
        viewer.press("Enter")
        assert HOSTILE in viewer.page.inner_text("#selection")
        assert viewer.page.locator("img").count() == 0
        assert viewer.page.evaluate("window.hit") is None
