"""Installs in fresh environments. They need a package index: `scripts/test-package` runs them."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.data import MiB, blob, read_tree

ROOT = Path(__file__).parents[2]
FILES = {"config.json": b"{}", "model.safetensors": blob(20 * MiB)}

pytestmark = [pytest.mark.timeout(900), pytest.mark.real_hub]  # The mark keeps the user's proxies.


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build_wheel(folder):
    """By way of the source archive, so that it is checked too."""
    run(sys.executable, "-m", "uv", "build", "--out-dir", folder, ROOT, cwd=folder)
    [wheel] = folder.glob("*.whl")
    tracked = run("git", "ls-files", "aioresilient", cwd=ROOT).splitlines()
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == {*tracked, "aioresilient/py.typed"}
    return wheel


def git_url(folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("requirement", [build_wheel, git_url])
def test_an_install_outside_the_checkout_downloads_a_model(
    requirement, make_hub, monkeypatch, tmp_path
):
    programs = tmp_path / "venv" / "bin"
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    run(programs / "pip", "install", "-q", requirement(tmp_path), cwd=tmp_path)
    hub = make_hub()
    hub.add("org/model", FILES)
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("no_proxy", "*")

    printed = run(programs / "aioresilient", "get", "org/model", cwd=tmp_path)
    assert read_tree(printed.strip()) == FILES

    code = "import aioresilient as a; a.sync.prefetch('org/model', to='copy'); print(a.__file__)"
    printed = run(programs / "python", "-c", code, cwd=tmp_path)
    assert Path(printed.strip()).is_relative_to(programs.parent)
    assert read_tree(tmp_path / "copy") == FILES
