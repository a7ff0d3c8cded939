"""Naming a file as its server suggests."""

import subprocess
import sys

import pytest

from aioresilient import Manifest, sync
from aioresilient._sources.http.disposition import suggested_name
from aioresilient.errors import ManifestError
from tests.support.data import MiB, blob, read_tree


@pytest.mark.parametrize(
    ("header", "name"),
    [
        ('attachment; filename="cells.h5"', "cells.h5"),
        ("INLINE;FileName=my cells.h5", "my cells.h5"),
        ('filename="a;b.h5"', "a;b.h5"),
        ("attachment; filename=a.h5; filename*=UTF-8''%E2%82%AC%20a.h5", "€ a.h5"),
        ("attachment; filename*=iso-8859-1'de'%E4.h5", "ä.h5"),
        ("attachment; filename*=nonsense''a.h5", "a.h5"),
        ('attachment; filename="ä.h5"'.encode().decode("latin-1"), "ä.h5"),
        ('attachment; filename="ä.h5"', "ä.h5"),
        ('attachment; filename="../../up.h5"', "up.h5"),
        (r'attachment; filename="C:\\data\\a.h5"', "a.h5"),
        ("attachment; filename*=UTF-8''..%2F.bashrc", "bashrc"),
        ('attachment; filename="-rf"', "rf"),
        ("attachment; filename*=UTF-8''a%0Ab; filename=plain", "plain"),
        ("attachment; x*=a; x*0=b", None),
        ('attachment; filename=".."', None),
        (f'attachment; filename="{"x" * 300}"', None),
        ('attachment; name="a"', None),
        ("", None),
    ],
)
def test_the_name_is_one_safe_part(header, name):
    assert suggested_name(header) == name


@pytest.fixture
def url(server, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    headers = {"Content-Disposition": 'attachment; filename="cells.h5"'}
    server.refuse(302, {"Location": server.put("/store/9", blob(MiB), headers)}, when="/f/")
    return f"{server.url}/f/4711"


@pytest.mark.parametrize(
    ("call", "to", "option", "path"),
    [
        (sync.fetch, None, False, "4711"),
        (sync.fetch, None, True, "cells.h5"),
        (sync.fetch, "data/", True, "data/cells.h5"),
        (sync.prefetch, "data/", True, "data/cells.h5"),
    ],
)
def test_the_servers_name_is_used_on_request(url, tmp_path, call, to, option, path):
    assert call(url, to, content_disposition=option) == tmp_path / path
    assert (tmp_path / path).read_bytes() == blob(MiB)


def test_without_a_suggestion_the_url_gives_the_name(url, server):
    assert sync.fetch(server.put("/plain.bin", b""), content_disposition=True).name == "plain.bin"


def test_a_name_of_the_callers_wins_with_a_warning(url, caplog):
    assert sync.fetch(url, "mine.h5", content_disposition=True).name == "mine.h5"
    assert "Content-Disposition is ignored" in caplog.text


def test_the_server_cannot_replace_a_file_of_the_users(url, tmp_path):
    (tmp_path / "cells.h5").write_bytes(b"mine")
    with pytest.raises(ManifestError, match=r"would replace your own 'cells\.h5'"):
        sync.fetch(url, content_disposition=True)
    assert read_tree(tmp_path) == {"cells.h5": b"mine"}


def test_in_a_given_folder_it_replaces_one_with_a_warning(url, tmp_path, caplog):
    (tmp_path / "cells.h5").write_bytes(b"mine")
    assert sync.fetch(url, ".", content_disposition=True).read_bytes() == blob(MiB)
    assert "replaces 'cells.h5'" in caplog.text


def test_a_source_with_names_of_its_own_gets_a_warning(url, tmp_path, caplog):
    (tmp_path / "a").touch()
    sync.fetch("./a", "copy/", content_disposition=True)
    assert "content_disposition is ignored" in caplog.text


def test_the_command_line_gets_and_locks_by_that_name(url, tmp_path):
    def run(command):
        arguments = [sys.executable, "-m", "aioresilient", command, url, "--content-disposition"]
        return subprocess.check_output(arguments, text=True)

    assert run("get") == f"{tmp_path}/cells.h5\n"
    assert [entry.path for entry in Manifest.from_json(run("lock")).files] == ["cells.h5"]


def test_a_second_call_finds_its_own_file(url, tmp_path):
    assert len({sync.fetch(url, content_disposition=True) for _ in range(2)}) == 1
    assert read_tree(tmp_path) == {"cells.h5": blob(MiB)}
