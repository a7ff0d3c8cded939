"""Child processes, in the test's environment, with their output captured as text.

    done = run_cli("get", "org/model", "--to", folder)    # returncode, stdout, stderr
    done = run_python("import sys; print(sys.argv[1])", "argument")   # the code is dedented
    done = run_example("name.py", "argument")             # a file of examples/
    with start_cli("get", "org/model") as child:          # a Popen; also start_python
        child.send_signal(signal.SIGTERM)
        stdout, stderr = child.communicate(timeout=60)

A child that still runs when its block ends is killed. `env={...}` adds to the environment, where
None removes a name; `run_*` take `timeout=` and `input=`; other keywords go to Popen.
"""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


class Child(subprocess.Popen):
    def __init__(self, arguments, *, env=None, **options):
        merged = {**os.environ, **(env or {})}
        env = {name: str(value) for name, value in merged.items() if value is not None}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, *map(str, arguments)]
        super().__init__(command, env=env, **{**pipes, "text": True, **options})

    def __exit__(self, *exc_info):
        self.kill()
        super().__exit__(*exc_info)


def start_cli(*arguments, **options):
    return Child(["-m", "aioresilient", *arguments], **options)


def start_python(code, *arguments, **options):
    return Child(["-c", textwrap.dedent(code), *arguments], **options)


def run_cli(*arguments, timeout=120, input=None, **options):  # noqa: A002
    return _finish(start_cli(*arguments, **options), input, timeout)


def run_python(code, *arguments, timeout=120, input=None, **options):  # noqa: A002
    return _finish(start_python(code, *arguments, **options), input, timeout)


def run_example(name, *arguments, timeout=120, **options):
    return _finish(Child([EXAMPLES / name, *arguments], **options), None, timeout)


def _finish(child, stdin, timeout):
    with child:
        stdout, stderr = child.communicate(stdin, timeout)
    return subprocess.CompletedProcess(child.args, child.returncode, stdout, stderr)
