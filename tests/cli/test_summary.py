"""A run says what it did."""

import json
import signal

import pytest

from aioresilient import sync
from tests.cli.test_interrupts import stuck_halfway
from tests.support.data import MiB, blob, sha256
from tests.support.models import MODEL, WEIGHTS
from tests.support.processes import run_cli, start_python

TOTAL = sum(map(len, MODEL.values()))


def events(*arguments, **options):
    done = run_cli(*arguments, "--json", "-q", **options)
    return [json.loads(line) for line in done.stdout.splitlines()]


def counts(summary):
    return summary["bytes_fetched"], summary["bytes_reused"], summary["bytes_by_source"]


def test_the_summary_tells_a_download_from_a_hit_and_from_a_copy(hub, tmp_path):
    repo = hub.add("org/model", MODEL)
    hub.refuse(503, when="/resolve/", times=1)

    first, hit = events("get", "org/model")[-1], events("get", "org/model")[-1]
    copy = events("get", "org/model", "--to", tmp_path)[-1]

    assert (first["event"], first["status"], first["commit"]) == ("summary", 0, repo.sha)
    assert (first["retries"], first["seconds"] > 0) == (1, True)
    assert counts(first) == (TOTAL, 0, {hub.url: TOTAL})
    assert counts(hit) == counts(copy) == (0, TOTAL, {})


def test_the_closing_line_says_the_same(hub):
    repo = hub.add("org/model", MODEL)

    first, hit = (run_cli("get", "org/model").stderr.splitlines()[-1] for _ in range(2))

    assert first.endswith(f": fetched 3.1 MB from {hub.url}; commit {repo.sha[:12]}.")
    assert hit.endswith(f": all reused; commit {repo.sha[:12]}.")


def test_two_files_of_one_content_are_fetched_once_and_counted_once(hub, tmp_path):
    hub.add("org/model", {"a.bin": MODEL[WEIGHTS], "b.bin": MODEL[WEIGHTS]})
    seen = []

    sync.prefetch("org/model", tmp_path, progress=seen.append)

    assert (seen[-1].bytes_fetched, seen[-1].bytes_reused) == (3 * MiB, 3 * MiB)


def test_each_mirror_is_counted_by_itself_and_named_without_its_secrets(server, tmp_path):
    server.put("/mirror/a.bin", b"content")
    mirror, seen = f"http://user:secret@127.0.0.1:{server.port}/mirror/", []

    options = {"mirrors": mirror, "sha256": sha256(b"content"), "progress": seen.append}
    sync.fetch(f"{server.url}/lost/a.bin", tmp_path, **options)

    assert seen[-1].bytes_by_source == {f"{server.url}/mirror": 7}


def test_a_signal_leaves_a_summary_and_the_next_runs_count_what_it_kept(hub, tmp_path):
    arguments = ("--to", tmp_path / "out")
    with stuck_halfway(hub, *arguments) as child:
        child.terminate()
        last = json.loads(child.stdout.readlines()[-1])

    dry = events("get", "org/model", *arguments, "--dry-run")[-1]
    rest = events("get", "org/model", *arguments)[-1]

    assert (last["event"], last["status"]) == ("summary", 128 + signal.SIGTERM)
    assert last["bytes_fetched"] >= 2 * MiB
    assert dry["bytes_partial"] == rest["bytes_reused"] - dry["bytes_present"] > MiB
    assert (dry["bytes_to_fetch"], dry["fits"]) == (rest["bytes_fetched"], True)


def test_there_is_a_summary_though_the_clean_up_hangs(server, tmp_path):
    code = """
        import os, sys, threading
        from aioresilient._cli import main, signals

        def hang(*arguments):
            print("hanging", file=sys.stderr, flush=True)
            threading.Event().wait()

        os.pwrite = os.pwritev = hang
        signals._REPORT_SECONDS = 30
        main()
    """
    url = server.put("/a.bin", blob(4 * MiB))

    with start_python(code, "get", url, "--to", tmp_path, "-q", "--json") as child:
        child.stderr.readline()
        child.terminate()
        last = json.loads(child.stdout.readlines()[-1])

    assert (last["event"], last["status"]) == ("summary", 143)


def test_a_dry_run_says_that_the_rest_will_not_fit(tmp_path):
    manifest = {"files": [{"path": "huge", "url": "/dev/null", "size": 1 << 60}]}

    *_, warning, summary = events(
        "get", "--manifest", "-", "--to", tmp_path, "--dry-run", input=json.dumps(manifest)
    )

    assert f"will not fit into {tmp_path}" in warning["message"]
    assert summary["fits"] is False


@pytest.mark.parametrize(("flags", "shown"), [([], 0), (["-v"], 2)])
def test_verbose_shows_each_retry(server, tmp_path, flags, shown):
    url = server.put("/a.bin", b"content")
    server.refuse(503, times=2)

    done = run_cli("get", f"{url}?token=secret", "--to", tmp_path, "-q", *flags)

    lines = done.stderr.splitlines()
    assert [line.startswith(f"Retrying {url} in ") for line in lines] == [True] * shown
    assert "secret" not in done.stderr
