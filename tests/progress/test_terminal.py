import io
import os
import pty
import re
import threading
from dataclasses import replace

import pytest
from rich.cells import cell_len

from aioresilient._progress.snapshot import FileProgress, Progress
from aioresilient._progress.terminal import TerminalDisplay
from tests.support.data import MiB, blob
from tests.support.processes import start_cli

HALFWAY = Progress(
    bytes_done=500_000_000,
    bytes_total=1_000_000_000,
    files_done=1,
    files_total=3,
    rate=50e6,
    time_left=10,
    active=(FileProgress(path="model.safetensors", bytes_done=250, bytes_total=1000),),
)
DONE = Progress(bytes_done=10**9, bytes_total=10**9, files_done=3, files_total=3)
ESCAPE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def _eighty_columns(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    for name, value in {"TERM": "xterm", "COLUMNS": "80", "LINES": "24"}.items():
        monkeypatch.setenv(name, value)


def play(stream, *timeline):
    """What is written when each `(seconds, progress)` is shown."""
    now = 0
    with TerminalDisplay(stream, clock=lambda: now) as show:
        for now, progress in timeline:  # noqa: B007 (the clock reads it)
            show(progress)
    return stream.getvalue()


def frame(progress):
    written = play(Terminal(), (1, progress))
    return ESCAPE.sub("", written).replace("\r", "\n").splitlines()


def test_a_terminal_shows_the_total_the_files_and_why_it_waits():
    lines = [line for line in frame(replace(HALFWAY, waiting="waiting for a lock")) if line]

    assert re.fullmatch(r"Total .* 50% +500.0 MB of 1.0 GB", lines[0])
    assert re.fullmatch(r"model.safetensors .* 25% +250 B of 1.0 kB", lines[1])
    assert "50.0 MB/s, 10 s left" in lines[2]
    assert lines[3].startswith("waiting for a lock")


@pytest.mark.parametrize("columns", [30, 80, 200])
def test_a_long_name_keeps_its_end_and_fits(monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    file = FileProgress(path="模型/" * 40 + "7.bin", bytes_done=1, bytes_total=None)

    lines = frame(replace(HALFWAY, active=(file,), bytes_total=None))

    assert any("7.bin" in line for line in lines)
    assert max(map(cell_len, lines)) <= columns


@pytest.mark.parametrize("stream", [Terminal, io.StringIO])
def test_names_stay_text(stream):
    name = "[red]\x1b]0;title\x07"
    file = FileProgress(path=name, bytes_done=1, bytes_total=2)

    written = play(stream(), (3, replace(HALFWAY, active=(file,), waiting=name)))

    assert r"[red]\x1b]0;title\x07" in written
    assert "\x1b]" not in written


def test_no_color_is_obeyed(monkeypatch):
    colour = re.compile(r"\x1b\[(\d+;)*[39]\d(;\d+)*m")
    assert colour.search(play(Terminal(), (1, HALFWAY)))

    monkeypatch.setenv("NO_COLOR", "1")

    assert not colour.search(play(Terminal(), (1, HALFWAY)))


def test_a_quick_call_draws_nothing_but_its_closing_line():
    assert play(Terminal(), (0, HALFWAY), (0.1, DONE)) == "3 files (1.0 GB) ready in 0.1 s.\n"


def test_a_log_gets_a_plain_line_now_and_then():
    ticks = [(tenth / 10, HALFWAY) for tenth in range(300)]

    lines = play(io.StringIO(), *ticks, (30, DONE)).splitlines()

    assert lines == [
        *["1 of 3 files, 500.0 MB of 1.0 GB, 50.0 MB/s, 10 s left"] * 3,
        "3 files (1.0 GB) ready in 30 s.",
    ]


def test_a_log_hears_of_a_wait_at_once_but_not_of_its_countdown():
    ticks = [(n, replace(HALFWAY, waiting=f"rate limit, {12 - n} s more")) for n in range(1, 9)]

    first, closing = play(io.StringIO(), *ticks).splitlines()

    assert first.endswith("rate limit, 11 s more")
    assert closing == "Stopped at 500.0 MB of 1.0 GB."


def test_the_command_draws_on_a_real_terminal_and_keeps_standard_output_clean(server, tmp_path):
    seen = threading.Event()
    url = server.put("/model.bin", blob(MiB))
    server.bend(stall_after=1000, until=seen)
    screen, terminal = pty.openpty()

    with start_cli("get", url, "--to", tmp_path, stderr=terminal) as child:
        os.close(terminal)
        drawn = b""
        while b" ready in " not in drawn:
            drawn += os.read(screen, 1 << 16)
            if b"model.bin" in drawn:
                seen.set()
        assert child.stdout.read() == f"{tmp_path / 'model.bin'}\n"
    os.close(screen)

    assert "━" in drawn.decode()
