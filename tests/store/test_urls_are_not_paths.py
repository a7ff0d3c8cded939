"""A URL where a local path belongs is refused, and never becomes a folder named `s3:`."""

import os
from pathlib import Path

import pytest

from aioresilient import sync
from aioresilient._cli.app import run_command
from aioresilient.errors import ManifestError

URLS = ["s3://b/m", "GS://b/m", "https://me:secret@host/m?sig=secret", "file:///m", " hf://o/m"]


@pytest.fixture(autouse=True)
def nothing_is_written(hub, tmp_path, monkeypatch):
    hub.add("org/model", {"config.json": "{}"})
    monkeypatch.chdir(tmp_path)
    yield
    assert set(os.listdir(tmp_path)) <= {"allowed"}


@pytest.mark.parametrize("option", ["to", "cache_dir"])
@pytest.mark.parametrize("url", [*URLS, Path("s3://b/m"), "simplecache::s3://b/m"])
def test_the_library_refuses_it(option, url):
    with pytest.raises(ValueError, match=f"{option}=.* is a URL") as caught:
        sync.prefetch("org/model", **{option: url})
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    "command",
    ["get org/model --to", "get org/model --cache-dir", "verify org/model --to", "clean"],
)
@pytest.mark.parametrize("url", URLS)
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


def test_a_path_with_a_colon_is_still_a_path():
    assert (sync.prefetch("org/model", "./allowed/s3:/m") / "config.json").exists()
