"""A web page that comes with status 200 in place of a file."""

import gzip

import pytest

from aioresilient import sync
from aioresilient.errors import IntegrityError
from tests.support.data import MiB, blob, read_tree, sha256
from tests.support.kinds import NAME, download, manifest_of
from tests.support.messages import ignore_range

PAGE = b"\n<!DOCTYPE html><html><head><title>\n Sign in &amp; retry\x1b[2J</title></head></html>"
HTML = {"Content-Type": "text/html; charset=utf-8"}
NAMED = r"a web page titled 'Sign in & retry\\x1b\[2J' and not the file"


@pytest.mark.parametrize("bend", [None, ignore_range])
@pytest.mark.parametrize("name", ["a.safetensors", "A.PT", "a.tar.gz", "a.json", "a.zip.001"])
def test_a_page_does_not_replace_a_good_file(server, tmp_path, name, bend):
    url = server.put(name, b"good")
    server.bend(bend)
    sync.fetch(url, tmp_path)
    server.put(name, PAGE, HTML)
    with pytest.raises(IntegrityError, match=NAMED):
        sync.fetch(f"{url}?download=1", tmp_path)
    with pytest.raises(IntegrityError, match=NAMED):
        sync.fetch(url, tmp_path)
    assert read_tree(tmp_path) == {name: b"good"}


def test_a_compressed_page_behind_a_redirect_is_named(server, tmp_path):
    login = server.put("login", gzip.compress(PAGE), {**HTML, "Content-Encoding": "gzip"})
    server.refuse(302, {"Location": login}, when="a.pt")
    with pytest.raises(IntegrityError, match=NAMED):
        sync.fetch(f"{server.url}/a.pt", tmp_path)


def test_a_page_is_named_when_the_size_and_digest_are_known(server, tmp_path):
    server.put(NAME, PAGE, HTML)
    with pytest.raises(IntegrityError, match=NAMED):
        download(manifest_of({NAME: blob(MiB)}, bases=[server.url]), tmp_path)


def test_a_mirror_stands_in_for_a_page(server, make_server, tmp_path):
    mirror = make_server().put("a.pt", b"good")
    path = sync.fetch(server.put("a.pt", PAGE, HTML), tmp_path, mirrors=mirror)
    assert path.read_bytes() == b"good"


@pytest.mark.parametrize("name", ["index.html", "docs", "1706.03762", "view.php", "Node.js"])
def test_a_page_that_was_asked_for_arrives(server, tmp_path, name):
    assert sync.fetch(server.put(name, PAGE, HTML), tmp_path).read_bytes() == PAGE


@pytest.mark.parametrize(
    "content", [b"<\0\0\0\0\0\0\0{}" + blob(MiB), b'{"text": "<html>"}', b""], ids=len
)
def test_a_file_that_is_only_labelled_as_a_page_arrives_in_one_request(server, tmp_path, content):
    server.bend(ignore_range)
    assert sync.fetch(server.put("a.bin", content, HTML), tmp_path).read_bytes() == content
    assert len(server.matching(lambda request: request.status == 200)) == 1


def test_a_digest_vouches_for_a_page_under_any_name(server, tmp_path):
    path = sync.fetch(server.put("a.bin", PAGE, HTML), tmp_path, sha256=sha256(PAGE))
    assert path.read_bytes() == PAGE


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%b\nsize 9\n" % (b"0" * 64)
PLAIN = {"Content-Type": "text/plain; charset=utf-8"}


@pytest.mark.parametrize("name", ["a.safetensors", "a.llamafile", "a.ckpt.data-00000-of-00001"])
@pytest.mark.parametrize(("content", "named"), [(PAGE, NAMED), (POINTER, "a Git LFS pointer")])
def test_plain_text_does_not_pass_for_weights(server, tmp_path, name, content, named):
    with pytest.raises(IntegrityError, match=named):
        sync.fetch(server.put(name, content, PLAIN), tmp_path)


@pytest.mark.parametrize(("name", "content"), [("a.txt", PAGE), ("a.pt", blob(MiB))], ids=len)
def test_other_files_that_are_labelled_as_plain_text_arrive(server, tmp_path, name, content):
    assert sync.fetch(server.put(name, content, PLAIN), tmp_path).read_bytes() == content
