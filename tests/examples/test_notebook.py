"""In a real Jupyter kernel."""

import contextlib
import re
from pathlib import Path

import nbformat
import pytest
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient

from tests.support.data import MiB, read_tree
from tests.support.models import MODEL, WEIGHTS, beginnings, held
from tests.support.waiting import wait_until

NOTEBOOK = Path(__file__).parents[2] / "examples/notebook.ipynb"


@pytest.fixture(autouse=True)
def _own_jupyter_folders(monkeypatch, tmp_path_factory):
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path_factory.mktemp("jupyter")))


@contextlib.contextmanager
def kernel():
    manager, client = start_new_kernel(startup_timeout=120)
    try:
        yield manager, client
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def run_cell(client, code, on_html=lambda html: None):
    """The cell's status, and the type and HTML of each thing that it displayed."""
    shown = []

    def hear(message):
        if html := message["content"].get("data", {}).get("text/html"):
            shown.append((message["msg_type"], html))
            on_html(html)

    reply = client.execute_interactive(code, output_hook=hear, stop_on_error=False, timeout=60)
    return reply["content"]["status"], shown


def test_the_example_runs(hub, tmp_path):
    hub.add("sentence-transformers/all-MiniLM-L6-v2", MODEL)
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    NotebookClient(notebook, timeout=120).execute(cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    manifest, bar, _, job = [
        o.data["text/html"] for o in outputs if "text/html" in o.get("data", ())
    ]
    assert WEIGHTS in manifest
    assert "4 of 4 files" in bar
    assert "Job done" in job
    assert not [output for output in outputs if output.get("name") == "stderr"]
    assert read_tree(tmp_path / "model") == MODEL


def test_a_jobs_bar_keeps_moving_after_its_cell_has_ended(hub):
    hub.add("org/model", MODEL)
    code = "import aioresilient; job = aioresilient.start_prefetch('org/model', progress=True)"

    def last_update():
        message = client.get_iopub_msg(timeout=60)
        return "4 of 4 files" in str(message["content"]) and message

    with kernel() as (_, client):
        with held(hub.cdn):
            status, shown = run_cell(client, code)
        assert (status, shown[0][0]) == ("ok", "display_data")
        assert wait_until(last_update)["msg_type"] == "update_display_data"


@pytest.mark.parametrize("call", ["await prefetch", "sync.prefetch"])
def test_a_bar_updates_in_place_and_an_interrupt_keeps_what_has_arrived(hub, call):
    hub.add("org/model", {f"<b>/{WEIGHTS}": MODEL[WEIGHTS]})
    code = f"from aioresilient import prefetch, sync\n{call}('org/model', progress=True)"
    interrupts = []

    def interrupt_once(html):
        if re.search(r"&lt;b&gt;/model.safetensors: [12]\.\d MB", html) and not interrupts:
            interrupts.append(manager.interrupt_kernel())

    with kernel() as (manager, client):
        with held(hub.cdn, after=MiB):
            status, shown = run_cell(client, code, interrupt_once)
            wait_until(lambda: hub.cdn.active == 0, 10)
        assert status == "error"
        assert [kind for kind, _ in shown].count("display_data") == 1
        assert "Stopped" in shown[-1][1]
        assert not [html for _, html in shown if "<b>" in html]

        hub.reset()
        status, shown = run_cell(client, code)
    assert status == "ok"
    assert "1 of 1 file" in shown[-1][1]
    assert beginnings(hub) == 0


@pytest.mark.parametrize("call", ["await prefetch", "await start_prefetch", "sync.prefetch"])
def test_an_interrupt_ends_a_cell_that_shows_no_progress(hub, call):
    hub.add("org/model", MODEL)
    with kernel() as (manager, client), held(hub.cdn):
        imports = "from aioresilient import prefetch, start_prefetch, sync"
        client.execute(f"{imports}\n{call}('org/model')")
        wait_until(lambda: hub.cdn.active)
        manager.interrupt_kernel()
        while (reply := client.get_shell_msg(timeout=20))["msg_type"] != "execute_reply":
            pass
        assert reply["content"]["status"] == "error"
