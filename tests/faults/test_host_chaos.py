import re
from pathlib import Path

from tests.support.processes import Child

SCRIPT = Path(__file__).parents[2] / "scripts" / "chaos.py"


def test_a_short_run_of_the_chaos_script_breaks_no_promise():
    with Child([SCRIPT, "--seed", 1, "--rounds", 20, "--callers", 80]) as child:
        stdout, stderr = child.communicate(timeout=170)
    assert child.returncode == 0, stdout + stderr
    assert re.search(r"0 of 20 rounds failed.* [1-9]\d* killed, [1-9]\d* cancelled", stdout)
    assert re.search(r"served 80 callers.*'finish': [1-9]", stdout)


def test_a_few_rounds_of_uploads_break_no_promise():
    with Child([SCRIPT, "--seed", 1, "--rounds", 5, "--callers", 0, "--uploads"]) as child:
        stdout, stderr = child.communicate(timeout=170)
    assert child.returncode == 0, stdout + stderr
    assert re.search(r"0 of 5 rounds failed.* [1-9]\d* killed", stdout)
