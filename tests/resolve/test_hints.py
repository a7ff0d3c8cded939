"""A mistake in a source gets a message that names it."""

import json

import pytest

from aioresilient import sync
from aioresilient.errors import NotFoundError, TransferError
from tests.support.models import write_tree

MANIFEST = json.dumps({"files": [{"path": "a", "url": "https://files.invalid/a"}]}).encode()


@pytest.fixture(autouse=True)
def _in_a_folder_of_files(tmp_path, monkeypatch):
    files = {"model.lock.json": MANIFEST, "m.lock": MANIFEST, "data/a.json": b"{}", "a.bin": b"a"}
    write_tree(tmp_path, {**files, "package.json": b'{"name": "a", "files": ["lib"]}'})
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("model.lock.json", "use --manifest"),
        ("m.lock", "use --manifest"),
        ("absent.lock.json", "no file or repository 'absent.lock.json'"),
        ("data", "for the local folder, write ./data"),
        ("data/a.json", "for the local file, write ./data/a.json"),
        ("./data/*.json", "give './data/' with --include '*.json'"),
        ("org/model/onnx/*.onnx", "give 'org/model/' with --include 'onnx/*.onnx'"),
    ],
)
def test_the_error_says_what_was_meant_and_blames_no_token(hub, source, advice):
    hub.add("org/model", {"onnx/a.onnx": b"a"})

    with pytest.raises(NotFoundError) as caught:
        sync.prefetch(source, "out")

    assert advice in str(caught.value)
    assert "token" not in str(caught.value).lower()


@pytest.mark.parametrize("setting", [("HF_HUB_OFFLINE", "1"), ("HF_TOKEN", "hf_Revoked")])
def test_a_local_folder_is_pointed_out_whatever_the_hub_says(hub, monkeypatch, setting):
    monkeypatch.setenv(*setting)

    with pytest.raises(TransferError, match=r"write \./data$"):
        sync.prefetch("data", "out")


@pytest.mark.parametrize(
    ("name", "hinted"),
    [("model.lock.json", True), ("m.lock", True), ("package.json", False), ("a.bin", False)],
)
def test_copying_a_manifest_hints_at_the_option(tmp_path, caplog, name, hinted):
    assert sync.prefetch(f"./{name}", "out/").read_bytes() == (tmp_path / name).read_bytes()
    assert ("use --manifest" in caplog.text) is hinted


def test_downloading_a_lock_file_hints_at_the_option(server, caplog):
    sync.prefetch(server.put("/model.lock.json", MANIFEST), "out/")

    assert "use --manifest" in caplog.text


def test_a_pattern_in_a_bucket_url_points_to_include(s3):
    s3.put("m/a.json", b"{}")

    with pytest.raises(NotFoundError, match=rf"give '{s3.url}/m/' with --include '\*.json'"):
        sync.prefetch(f"{s3.url}/m/*.json", "out")
