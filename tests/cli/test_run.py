"""`aioresilient run` as a launcher. tests/integrations has what it does to huggingface_hub."""

import json
import os
import signal
import sys
from pathlib import Path

import huggingface_hub
import pytest

from tests.support.processes import run_cli, run_python, start_cli

STATE = """
import json, sys
custom = sys.modules.get("sitecustomize")
print(json.dumps([sys.path, getattr(custom, "__file__", None), sorted(sys.modules)]))
"""


def run(code, *arguments, **options):
    return run_cli("run", "--", sys.executable, "-c", code, *arguments, **options)


def test_the_command_replaces_the_process_and_gets_its_arguments_as_they_are():
    arguments = ["--help", "--", "-q", "", "a b"]
    code = "import os, sys; print(os.getpid(), sys.argv[1:], input()); sys.exit(42)"

    with start_cli("run", sys.executable, "-c", code, *arguments) as child:
        stdout, stderr = child.communicate("typed\n", timeout=60)

    assert (child.returncode, stdout, stderr) == (42, f"{child.pid} {arguments} typed\n", "")


@pytest.mark.parametrize(
    ("name", "ignored", "status"), [("PIPE", False, -13), ("INT", False, -2), ("INT", True, 0)]
)
def test_the_command_has_the_signals_that_it_would_have_had(name, ignored, status):
    ignore = (lambda: signal.signal(signal.SIGINT, signal.SIG_IGN)) if ignored else None

    done = run_cli("run", "--", "sh", "-c", f"kill -{name} $$", preexec_fn=ignore)

    assert done.returncode == status


@pytest.mark.parametrize(
    ("command", "status", "advice"),
    [
        (["serve.py"], 127, "put python before it"),
        (["./serve.py"], 126, "put python before it"),
        (["python serve.py"], 127, "without quotes"),
        (["A=1", "python"], 127, "set variables before aioresilient"),
        ([""], 2, "the command is empty"),
        ([], 2, "Missing argument"),
    ],
)
def test_a_command_that_cannot_start_gets_one_line_of_advice(tmp_path, command, status, advice):
    (tmp_path / "serve.py").touch()

    done = run_cli("run", "--", *command, cwd=tmp_path)

    assert (done.returncode, done.stderr.count("\n")) == (status, 1)
    assert advice in done.stderr


@pytest.mark.parametrize("own", [None, "import colorsys", "import absent_module"])
def test_python_starts_as_it_would_have_with_the_users_sitecustomize(tmp_path, own):
    if own:
        (tmp_path / "sitecustomize.py").write_text(own)
    env = {"PYTHONPATH": tmp_path}

    plain = run_python(STATE, env=env)
    nested = "-m", "aioresilient", "run", "--", sys.executable, "-c", STATE
    under_run = run_cli("run", "--", sys.executable, *nested, env=env)

    assert json.loads(under_run.stdout) == json.loads(plain.stdout)
    assert set(under_run.stderr.splitlines()) == set(plain.stderr.splitlines())
    assert ("absent_module" in plain.stderr) == (own == "import absent_module")


def test_a_python_without_aioresilient_warns_and_goes_on(tmp_path):
    (tmp_path / "aioresilient.py").write_text("raise ModuleNotFoundError('absent')")
    code = f"""
import sys
sys.path.insert(0, {str(tmp_path)!r})
from huggingface_hub import file_download
print(file_download.__file__, type(file_download.__loader__).__name__)
"""
    done = run(code)

    path = Path(huggingface_hub.__file__).with_name("file_download.py")
    assert done.stdout.split() == [os.fspath(path), "SourceFileLoader"]
    assert f"{sys.executable} cannot import aioresilient" in done.stderr


@pytest.mark.parametrize("name", ["MIRRORS", "PREFER_MIRRORS", "MAX_RATE", "WORKERS"])
@pytest.mark.parametrize("command", [["run", "--", "true"], ["get", "org/model"]])
def test_a_bad_variable_is_refused_at_the_start(command, name):
    done = run_cli(*command, env={f"AIORESILIENT_{name}": "ftp://many"})

    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert f"AIORESILIENT_{name}" in done.stderr
