import click
import pytest

from aioresilient._cli.app import run_command
from aioresilient._cli.durations import duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("1e3", 1000), ("500ms", 0.5), ("5m", 300), ("1H30m", 5400), ("1.5 days", 129600)],
)
def test_a_duration_is_seconds_or_has_units(text, seconds):
    assert duration(None, None, text) == seconds


@pytest.mark.parametrize("text", ["", "0", "0s", "-5m", "nan", "inf", "5x", "m", "1h30", "5M"])
def test_anything_else_is_refused(text):
    with pytest.raises(click.BadParameter, match="5m"):
        duration(None, None, text)


def test_the_timeout_takes_one(server, tmp_path, capfd):
    url = server.put("/a.bin", b"a" * 1000)
    server.bend(stall_after=1)
    assert run_command(["get", url, "--to", str(tmp_path), "--timeout", "50ms"]) == 7
    assert "timeout of 0.05 s" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("gte", "get"),
        ("donwload", "get"),
        ("LS", "ls"),
        ("prune", "clean"),
        ("org/model", "get org"),
    ],
)
def test_an_unknown_command_gets_a_suggestion(typed, meant, capfd):
    assert run_command([typed]) == 2
    assert f"did you mean 'aioresilient {meant}" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("typed", "says"),
    [
        ("get org/model -o out", "did you mean '--to'?"),
        ("get org/model -x16", "did you mean '--connections'?"),
        ("get org/model --limit-rate=1M", "did you mean '--max-rate'?"),
        ("ls -d", "see 'aioresilient ls --help'"),
        ("--json ls", "write it after the command's name"),
    ],
)
def test_another_tools_option_gets_its_name_here(typed, says, capfd):
    assert run_command(typed.split()) == 2
    assert says in capfd.readouterr().err
