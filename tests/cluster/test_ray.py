"""Runs `on_ray.py` in a network namespace, and checks here what needs no cluster."""

import os
import pickle
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from aioresilient._cluster.whole_files import find_whole_files
from aioresilient._engine.engine import Engine
from aioresilient._model.entry import Entry
from aioresilient._model.request import Request
from aioresilient._model.settings import Settings
from aioresilient._progress.tracker import ProgressTracker
from aioresilient.integrations.ray import ClusterResult, NodeResult, prefetch_cluster_sync
from tests.support.processes import run_cli, run_python
from tests.support.ray_cluster import isolated, why_not_isolated

WITHOUT_RAY = "import sys; sys.modules['ray'] = None\n"


@pytest.mark.timeout(900)
def test_on_a_real_cluster(request):
    if reason := why_not_isolated():
        message = f"Ray runs only in a network namespace, and none can be made here: {reason}"
        (pytest.fail if "CI" in os.environ else pytest.skip)(message)
    command = [sys.executable, "-m", "pytest", "-v", Path(__file__).with_name("on_ray.py")]
    done = subprocess.run(
        isolated([*command, "-p", "no:cacheprovider"]),
        cwd=request.config.rootpath,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if done.returncode:
        pytest.fail(done.stdout, pytrace=False)


@pytest.mark.parametrize(("to", "alone"), [(".", [0]), ("step.txt", [0]), ("elsewhere", [])])
async def test_a_file_sent_to_its_own_path_is_hashed_on_one_node_first(tmp_path, to, alone):
    """Or another node's stale file of the same size would pass for the source."""
    entry = Entry(path="step.txt", urls=(str(tmp_path / "step.txt"),), size=3, version="1")
    request = Request(sources=(tmp_path,), to=tmp_path / to)
    async with Engine(Settings()).operation(request, ProgressTracker()) as operation:
        assert await find_whole_files(operation, [entry]) == alone


def test_a_result_that_was_pickled_under_its_old_module_loads():
    for kind in (ClusterResult, NodeResult):
        assert (
            pickle.loads(f"caioresilient.integrations.ray._result\n{kind.__name__}\n.".encode())
            is kind
        )


def test_ray_is_imported_on_use_and_its_absence_is_explained():
    done = run_python(
        WITHOUT_RAY
        + "from aioresilient.integrations.ray import prefetch_cluster_sync\n"
        + "prefetch_cluster_sync('org/model')"
    )
    assert done.stderr.endswith("ray is not installed; run `pip install 'aioresilient[ray]'`\n")


@pytest.mark.parametrize(
    ("source", "options", "advice"),
    [
        (["org/a", "org/b"], {}, "one source"),
        ("org/a", {"labels": ["gpu"]}, "labels must map names to text"),
        ("org/a", {"labels": {"rack": 1}}, "labels must map names to text"),
        ("org/a", {"stall_timeout": 0}, "stall_timeout"),
        ("org/a", {"stall_timeout": timedelta(seconds=0.5)}, "1 or more, not 0.5"),
        ("org/a", {"local_dir": "x"}, "use to="),
        ("org/a", {"label": {}}, "use one of address, .* labels, .*stall_timeout"),
        ("org/a", {"endpoint": "http://127.0.0.1"}, "set HF_ENDPOINT"),
        ("org/a", {"retry": None}, "nodes use the defaults"),
        ("org/a", {"max_workers": 2}, "use connections="),
        ("org/a", {"connections": 0}, "connections"),
    ],
)
def test_bad_options_are_refused_before_ray_is_touched(source, options, advice, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises((TypeError, ValueError), match=advice):
        prefetch_cluster_sync(source, **options)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["--ray-label", "a=b"], "needs --ray"),
        (["--ray", "auto", "--dry-run"], "this machine alone"),
        (["--ray", "auto", "--ray-label", "gpu"], "NAME=VALUE"),
        (["--ray", "auto", "https://127.0.0.1/b"], "one source"),
        (["--ray", "auto"], "aioresilient[ray]"),
    ],
)
def test_the_command_says_what_is_wrong(arguments, advice, tmp_path):
    (tmp_path / "ray.py").write_text("raise ModuleNotFoundError(name='ray')")
    done = run_cli("get", "org/model", *arguments, env={"PYTHONPATH": tmp_path})
    assert (done.returncode, done.stdout) == (2, "")
    assert advice in done.stderr
