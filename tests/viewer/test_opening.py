"""Getting the page and a model on screen, and what is said where that fails."""

import io
import mimetypes
import tempfile
import zipfile

import onnx
import pytest
from playwright.sync_api import expect

from viewer.runs.samples import sample_path

BINARY = sample_path("cancelling_pair").read_bytes()
TEXT = onnx.printer.to_text(onnx.load_from_string(BINARY)).encode()


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def send(web, files):
    id = web.post("/api/uploads").json["upload"]
    for name, data in files.items():
        web.put(f"/api/uploads/{id}", query_string={"name": name}, data=data)
    return web.post("/api/runs", json={"upload": id}).json


@pytest.mark.parametrize("pack", [False, True])
@pytest.mark.parametrize(
    "model", [{"m.onnx": BINARY}, {"m.onnxtxt": TEXT}, {"m.txt": TEXT}, {"m.onnx": BINARY, "._m.onnx": b"x"}]
)
def test_a_stray_text_file_is_no_model(client, model, pack):
    web, stray = client(), {"labels.txt": b"cat\ndog\n"}
    files = {"m.zip": zipped(model | stray)} if pack else model
    assert web.sessions.get(send(web, files | stray)["run"]).name == next(iter(model))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"m.data": b"\0" * 8, "README.txt": b"Weights."}, "the upload holds no .onnx file"),
        ({"m.zip": zipped({"README.txt": b"Nothing."})}, "the archive holds no .onnx file"),
        ({"m.zip": zipped({"m/data.pkl": b""})}, "m.zip is a PyTorch checkpoint"),
        ({"m.tflite": b"\x1c\0\0\0TFL3", "labels.txt": b"cat"}, "m.tflite is a TFLite model"),
    ],
)
def test_an_upload_without_a_model_is_told_what_it_holds(client, files, cause):
    assert cause in send(client(), files)["error"]


def test_a_mistyped_path_stays_in_its_dialog(visit):
    viewer = visit("residual_block")
    viewer.page.click("#open")
    dialog, right = viewer.page.get_by_role("dialog"), str(sample_path("attention"))
    for wrong in ["~no-such-user/x.onnx", right[:-1]]:
        viewer.type("#model-path", wrong)
        viewer.press("Enter")
        expect(dialog.get_by_role("alert")).to_contain_text(f"cannot read {wrong}")
    viewer.switching(lambda: viewer.press("x", "Enter"))
    assert viewer.page.inner_text("#model") == "attention.onnx"
    expect(dialog).to_have_count(0)


def test_a_message_names_an_upload_and_not_its_copy(visit, tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(onnx.load(sample_path("residual_block")), path, save_as_external_data=True, location="m.data")
    (tmp_path / "m.data").write_bytes(b"short")
    viewer = visit()
    viewer.page.set_input_files("#upload input", [path, tmp_path / "m.data"])
    message = viewer.page.text_content("#toast")
    assert "data m.data is cut short" in message and tempfile.gettempdir() not in message


@pytest.mark.parametrize(("file", "kind"), [("js/main.js", "text/javascript"), ("css/base.css", "text/css")])
def test_files_have_their_own_type_whatever_the_system_says(client, file, kind):
    mimetypes.add_type("text/plain", file[file.index(".") :])
    assert client().get(f"/assets/{file}").mimetype == kind


def test_says_so_when_the_graph_does_not_come_and_goes_on_if_it_does(serve, new_tab):
    viewer, held = new_tab(), []
    viewer.page.clock.install()
    viewer.page.route("**/_dash-layout", lambda route: held.append(route))
    with viewer.page.expect_request("**/_dash-layout"):
        viewer.page.goto(serve().url)
    viewer.page.clock.fast_forward("01:00")
    expect(viewer.page.get_by_role("alert")).to_contain_text("reload the page")
    held[0].continue_()
    expect(viewer.finished().page.locator("#toast")).to_have_count(0)
