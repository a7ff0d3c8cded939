import re
import shlex
from pathlib import Path

import click
import pytest

import aioresilient
from aioresilient._cli.app import _app
from aioresilient._cli.output import Output
from tests.support.processes import run_cli

CONTEXT = click.Context(_app)
COMMANDS = {name: _app.get_command(CONTEXT, name) for name in _app.list_commands(CONTEXT)}
MANUAL = Path(__file__).parents[2] / "docs" / "cli.md"


def test_version():
    assert run_cli("--version").stdout == f"aioresilient {aioresilient.__version__}\n"


def test_no_command_lists_them_without_loading_the_engine():
    done = run_cli(env={"PYTHONPROFILEIMPORTTIME": 1})

    assert (done.returncode, done.stdout) == (2, "")
    assert all(f"\n  {name} " in done.stderr for name in COMMANDS)
    assert " asyncio\n" not in done.stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_help_fits_80_columns_and_its_examples_parse(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.lock.json").touch()

    text = run_cli(name, "--help", env={"COLUMNS": 80}).stdout

    assert max(map(len, text.splitlines())) <= 80
    examples = re.findall(r"^ {4}aioresilient ([^>#\n]+)", text, re.MULTILINE)
    assert examples
    for command, *arguments in map(shlex.split, examples):
        parent = click.Context(_app, obj=Output())
        COMMANDS[command].make_context(command, arguments, parent).close()


def test_the_options_of_get_are_grouped():
    text = run_cli("get", "--help").stdout
    groups = dict(re.findall(r"^(\w[\w ]+):\n((?:  .*\n)+)", text, re.MULTILINE))

    assert re.findall(r"--[\w-]+", groups["What to do"]) == ["--keep-going", "--dry-run", "--fresh"]
    assert "--prefer-mirrors" in groups["From where"]


@pytest.mark.parametrize("name", COMMANDS)
def test_the_manual_has_every_command_and_option(name):
    manual = MANUAL.read_text()
    options = [param for param in COMMANDS[name].params if isinstance(param, click.Option)]

    assert f"aioresilient {name}" in manual
    assert [flag for option in options for flag in option.opts if flag not in manual] == []


@pytest.mark.parametrize(
    ("typed", "offer"),
    [
        ("ver", "plain,verify"),
        ("get --wei", "plain,--weights"),
        ("get --weights safe", "plain,safetensors"),
        ("get ./mo", "file,./mo"),
    ],
)
def test_the_shell_can_complete(typed, offer):
    words = {"COMP_WORDS": f"aioresilient {typed}", "COMP_CWORD": len(typed.split())}

    done = run_cli(env={"_AIORESILIENT_COMPLETE": "bash_complete", **words})

    assert (done.returncode, done.stdout.strip()) == (0, offer)
