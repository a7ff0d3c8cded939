"""Windows, imitated by removing what it lacks: retries work, and downloads say that they cannot."""

import pytest

from tests.support.processes import run_python

WITHOUT_POSIX = """
import asyncio, os, signal, sys
for name in ("fcntl", "resource", "termios", "pwd", "grp", "uvloop"):
    sys.modules[name] = None
for name in ("fork", "register_at_fork", "pwrite", "pread", "getuid", "O_NONBLOCK", "O_DIRECTORY"):
    delattr(os, name)
del signal.SIGPIPE
"""
ADVICE = "aioresilient downloads on Linux and macOS only; on Windows, run it in WSL\n"


def test_the_command_gives_one_sentence():
    done = run_python(f"{WITHOUT_POSIX}from aioresilient._cli import main; main()", "get", "a/b")

    assert (done.returncode, done.stderr) == (2, f"error: {ADVICE}")


@pytest.mark.parametrize(
    "line",
    [
        "from aioresilient import prefetch",
        "from aioresilient import Client",
        "from aioresilient import sync",
        "import aioresilient.integrations.transformers",
    ],
)
def test_the_library_names_the_cause(line):
    assert run_python(WITHOUT_POSIX + line).stderr.endswith(f"ImportError: {ADVICE}")


def test_retries_and_groups_work():
    code = """
from aioresilient import map_bounded, retry
print(asyncio.run(map_bounded(retry(asyncio.sleep), [0, 0], limit=2)))
"""
    done = run_python(WITHOUT_POSIX + code)

    assert done.stdout == "[None, None]\n", done.stderr
