"""Checksum files as projects publish them, for a folder and for one file."""

import os
import threading

import pytest

from aioresilient import sync
from aioresilient.errors import IntegrityError, ManifestError
from tests.support.data import read_tree, sha256

CONTENT = b"content"
SUM, OTHER = sha256(CONTENT), sha256(b"other")


def paths_requested(server):
    return {request.path for request in server.requests}


@pytest.mark.parametrize(
    ("name", "list_name", "text"),
    [
        ("app.tar.gz", "app.tar.gz.sha256", SUM),
        ("kubectl", "kubectl.sha256", SUM),
        ("kubectl", "SHA256SUMS", f"{OTHER}  kubeadm\n{SUM}  kubectl"),
        ("app.tar.gz", "SHA256SUMS", f"{OTHER}  /build/b.tar.gz\n{SUM}  /build/app.tar.gz"),
        ("latest.zip", "latest.zip.sha256", f"{SUM}  app-1.2.zip"),
        ("latest", "latest.sha256", f"{SUM}  app-1.2"),
    ],
)
def test_one_file_is_checked_against_whatever_gives_its_digest(
    server, tmp_path, name, list_name, text
):
    url, sums = server.put(f"/v1/{name}", CONTENT), server.put(f"/v1/{list_name}", text.encode())

    assert sync.prefetch(url, tmp_path, checksums=sums) == tmp_path / name

    assert read_tree(tmp_path) == {name: CONTENT}
    assert paths_requested(server) == {f"/v1/{name}", f"/v1/{list_name}"}
    server.put(f"/v1/{name}", b"damaged")
    with pytest.raises(IntegrityError):
        sync.prefetch(url, tmp_path / "again", checksums=sums)


@pytest.mark.parametrize("name", ["app.tar.gz", "kubectl"])
def test_a_list_that_lacks_the_file_is_refused_and_no_url_is_guessed(server, tmp_path, name):
    url = server.put(f"/v1/{name}", CONTENT)
    sums = server.put("/v1/SHA256SUMS", f"{OTHER}  other.bin".encode())

    with pytest.raises(ManifestError, match=f"gives no .* digest for '{name}'"):
        sync.prefetch(url, tmp_path, checksums=sums)

    assert paths_requested(server) <= {f"/v1/{name}", "/v1/SHA256SUMS"}


@pytest.mark.parametrize("index", [None, b"\n<!DOCTYPE html><title>Index</title>"])
@pytest.mark.parametrize("folder", ["tool", "v1.2"])
def test_a_folder_needs_no_trailing_slash(server, tmp_path, folder, index):
    server.put(f"/{folder}/tool", CONTENT)
    if index:
        server.put(f"/{folder}", index)
    sums = server.put(f"/{folder}.sha256", f"{SUM}  tool".encode())

    sync.prefetch(f"{server.url}/{folder}", tmp_path, checksums=sums)

    assert read_tree(tmp_path) == {"tool": CONTENT}


def test_a_folder_may_hold_several_files_of_its_own_name(server, tmp_path):
    files = {"linux/tool.d": CONTENT, "mac/tool.d": b"other"}
    for path, content in files.items():
        server.put(f"/tool.d/{path}", content)
    sums = server.put("/SUMS", f"{SUM}  linux/tool.d\n{OTHER}  mac/tool.d".encode())

    sync.prefetch(f"{server.url}/tool.d", tmp_path, checksums=sums)

    assert read_tree(tmp_path) == files


def test_a_signed_list_is_used_with_a_warning(server, tmp_path, caplog):
    server.put("/v1/a.iso", CONTENT)
    text = (
        f"-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\nSHA256 (a.iso) = {SUM}\n"
        "-----BEGIN PGP SIGNATURE-----\n\niQIz\n-----END PGP SIGNATURE-----\n"
    )
    sums = server.put("/v1/CHECKSUM", text.encode())

    sync.prefetch(f"{server.url}/v1", tmp_path, checksums=sums)

    assert read_tree(tmp_path) == {"a.iso": CONTENT}
    assert caplog.messages == [f"{sums} is signed, but its PGP signature was not checked"]


def test_one_pipe_serves_several_sources(server, tmp_path):
    urls = [server.put("/a.bin", CONTENT), server.put("/b.bin", b"other")]
    os.mkfifo(pipe := tmp_path / "pipe")
    text = f"{SUM}  a.bin\n{'# padding' * 20_000}\n{OTHER}  b.bin\n"
    threading.Thread(target=pipe.write_text, args=(text,), daemon=True).start()

    sync.prefetch(urls, tmp_path / "out", checksums=pipe)

    assert read_tree(tmp_path / "out") == {"a.bin": CONTENT, "b.bin": b"other"}


def test_the_timeout_ends_the_wait_for_a_pipe_without_a_writer(server, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")

    with pytest.raises(TimeoutError):
        sync.prefetch(server.url, tmp_path / "out", checksums=pipe, timeout=0.2)


def test_a_bare_digest_is_not_that_of_several_files(server, tmp_path):
    urls = [server.put("/a.bin", CONTENT), server.put("/b.bin", b"other")]

    with pytest.raises(ManifestError, match="names no file"):
        sync.prefetch(urls, tmp_path, checksums=server.put("/SUM", SUM.encode()))
