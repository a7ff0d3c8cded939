"""A URL where a local path belongs is refused, and never becomes a folder named `s3:`."""

import asyncio
import os
from itertools import product
from pathlib import Path

import pytest

from aioresilient import storage, sync
from aioresilient._cli.app import run_command
from aioresilient.errors import ManifestError
from aioresilient.integrations import flashinfer

URLS = ["s3://b/m", "GS://b/m", "https://me:secret@host/m?sig=secret", "file:///m", " hf://o/m"]


@pytest.fixture(autouse=True)
def nothing_is_written(hub, tmp_path, monkeypatch):
    hub.add("org/model", {"config.json": "{}"})
    monkeypatch.chdir(tmp_path)
    yield
    assert set(os.listdir(tmp_path)) <= {"allowed"}


@pytest.mark.parametrize("option", ["to", "cache_dir"])
@pytest.mark.parametrize("url", [*URLS, Path("s3://b/m"), "simplecache::s3://b/m", "me@host:/m"])
def test_the_library_refuses_it(option, url):
    with pytest.raises(ValueError, match=f"{option}=.* is a URL") as caught:
        sync.prefetch("org/model", **{option: url})
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("command", "url"),
    [
        *product(
            ["get org/model --to", "get org/model --cache-dir", "verify org/model --to"], URLS
        ),
        *product(["clean"], URLS[2:]),  # It does take a bucket.
    ],
)
def test_the_command_line_refuses_it(command, url, capfd):
    assert run_command([*command.split(), url]) == 2
    error = capfd.readouterr().err
    assert "is a URL" in error
    assert "secret" not in error


@pytest.mark.parametrize("variable", ["HF_HOME", "HF_HUB_CACHE"])
def test_a_variable_is_refused_too(variable, monkeypatch):
    monkeypatch.setenv(variable, "s3://b/cache")
    with pytest.raises(ManifestError, match="is a URL"):
        sync.prefetch("org/model")
    assert (run_command(["ls"]), run_command(["clean", "--max-size", "1G"])) == (2, 2)


@pytest.mark.parametrize("url", ["s3://b/k", Path("gs://b/k")])
@pytest.mark.parametrize(
    ("name", "more"), [("write_bytes", [b"a"]), ("read_bytes", []), ("storage_path_exists", [])]
)
def test_storage_refuses_it(name, more, url):
    with pytest.raises(ValueError, match="is a URL"):
        getattr(storage, name)(url, *more)
    with pytest.raises(ValueError, match="is a URL"):
        asyncio.run(getattr(storage, f"{name}_async")(url, *more))


def test_flashinfers_helpers_refuse_it(monkeypatch, caplog, capfd):
    assert not flashinfer.download_file(__file__, "s3://b/k")
    assert "is a URL" in caplog.text
    monkeypatch.setenv("FLASHINFER_CUBIN_DIR", "s3://b/cubins")
    assert run_command(["cubins"]) == 2
    assert "cache s3://... is a URL" in capfd.readouterr().err


def test_a_path_with_a_colon_is_still_a_path():
    assert (sync.prefetch("org/model", "./allowed/s3:/m") / "config.json").exists()
