"""An update copies what it shares with another version, and that can only ever cost the saving."""

import json
import logging
import os
import re
import sys
import threading
from pathlib import Path

import pytest

from aioresilient import CircuitBreaker, Manifest, RateLimit, Retry
from aioresilient._engine.reuse.compare import MOST_PROBES
from aioresilient._store.leftovers import leftovers_among
from aioresilient._workers import machine, shards, supervisor
from tests.support import environment
from tests.support.data import KiB, MiB, blob, read_tree
from tests.support.kinds import client, split_at_once
from tests.support.messages import corrupt, ignore_range, json_reply
from tests.support.processes import run_cli, run_python, start_cli
from tests.support.waiting import wait_until
from tests.support.workers import needs_proc, workers_of
from tests.support.xet import xet_hub  # noqa: F401 (a fixture)

REPO, NAME, TENSOR = "org/model", "sub dir/model.gguf", 256 * KiB
BODY = blob(80 * TENSOR, "tensors")
OLD = blob(3000, "template") + BODY
NEW_HEADER = blob(3777, "mended template") + BODY


def with_tensors_changed(*numbers, content=OLD):
    content = bytearray(content)
    for number in numbers:
        content[3000 + number * TENSOR : 3000 + (number + 1) * TENSOR] = blob(TENSOR, number)
    return bytes(content)


NEW_TENSORS = with_tensors_changed(9, 30, 47, 66)


@pytest.fixture
def hub(xet_hub):  # noqa: F811
    return xet_hub


@pytest.fixture(autouse=True)
def _no_warning(caplog):
    yield
    warnings = [r for r in caplog.get_records("call") if r.levelno >= logging.WARNING]
    assert [record.getMessage() for record in warnings] == []


def get(to=None, source=REPO, *, revision=None, comparison=30, **options):
    """The folder, and the last progress."""
    with client(comparison=comparison, **options) as made:
        job = made.start_prefetch(source, to, revision=revision, timeout=60)
        return job.result(), job.progress


def publish(hub, new, to=None, *, old=OLD, **options):
    """Download a first version, and then commit `new`. Returns the repository and the old file."""
    repo = hub.add(REPO, {NAME: old, "config.json": "{}"}, **options)
    path = get(to)[0] / NAME
    repo.commit({NAME: new})
    hub.reset()
    return repo, path


def share_fetched(hub, new, to=None, **options):
    is_right = (get(to, **options)[0] / NAME).read_bytes() == new
    assert is_right
    return hub.file_bytes(NAME) / len(new)


def partial_files(folder):
    state = f"{folder}/.aioresilient"
    return leftovers_among(state, os.listdir(state))


def writers(folder):
    return {each.header.pid for each in partial_files(folder) if each.header}


def tokens_asked(hub):
    return sorted(r.path.rpartition("/")[2] for r in hub.matching("/xet-read-token/"))


@pytest.mark.parametrize("folder", [False, True], ids=["cache", "folder"])
@pytest.mark.parametrize("rollback", [False, True], ids=["update", "rollback"])
@pytest.mark.parametrize(
    ("new", "most"),
    [(NEW_HEADER, 0.02), (NEW_TENSORS, 0.1), (with_tensors_changed(*range(40, 44)), 0.1)],
    ids=["header", "scattered", "contiguous"],
)
def test_only_what_changed_is_fetched(hub, tmp_path, new, most, rollback, folder):
    repo, to = hub.add(REPO, {NAME: OLD}), tmp_path / "model" if folder else None
    versions = [(repo.sha, OLD), (repo.commit({NAME: new}), new)]
    (held, _), (wanted, content) = reversed(versions) if rollback else versions
    get(to, revision=held)
    hub.reset()
    assert share_fetched(hub, content, to, revision=wanted) <= most
    assert tokens_asked(hub) == sorted([held, wanted])
    assert not hub.xet.matching("/xorbs/")


def test_a_folder_reuses_the_cache(hub, tmp_path):
    publish(hub, NEW_TENSORS)
    assert share_fetched(hub, NEW_TENSORS, tmp_path / "new") <= 0.1


def test_a_lock_file_reuses_what_an_earlier_one_brought(hub, tmp_path):
    repo = hub.add(REPO, {NAME: OLD})
    for content in (OLD, NEW_TENSORS):
        repo.commit({NAME: content})
        lock = Manifest.from_json(run_cli("lock", REPO).stdout)
        hub.reset()
        share = share_fetched(hub, content, tmp_path, source=lock)
    assert share <= 0.1


@pytest.mark.parametrize("folder", [False, True], ids=["cache", "folder"])
def test_what_huggingface_hub_fetched_is_reused(
    hub, make_hub, tmp_path, monkeypatch, caplog, folder
):
    official = pytest.importorskip("huggingface_hub")
    repo, to = hub.add(REPO, {NAME: OLD}), tmp_path if folder else None
    without_xet = make_hub()  # hf_xet runs only in a network namespace.
    without_xet.repos = hub.repos
    with monkeypatch.context() as patch:
        patch.setenv("HF_ENDPOINT", without_xet.url)
        patch.setenv("HF_HUB_DISABLE_XET", "1")
        environment.reload_hub_constants()
        official.hf_hub_download(REPO, NAME, local_dir=to)
    repo.commit({NAME: NEW_HEADER})
    hub.reset()
    assert share_fetched(hub, NEW_HEADER, to) <= 0.02
    caplog.clear()  # In a folder, the replacement of another program's file is warned of.


def test_a_version_that_shares_nothing_does_not_hide_one_that_does(hub):
    repo, _ = publish(hub, blob(9 * MiB, "retrained"))
    get()
    repo.commit({NAME: NEW_TENSORS})
    hub.reset()
    assert share_fetched(hub, NEW_TENSORS) <= 0.1


@pytest.mark.parametrize(
    "arguments",
    [
        [REPO, "--keep-going"],
        [REPO, "--to", "model", "--delete"],
        [f"{REPO}/{NAME}", "--to", "model"],
        ["--manifest", "lock.json", "--to-cache"],
        ["LINK", "--to", "renamed.gguf"],
        ["LINK", "--to", "models/"],
    ],
    ids=" ".join,
)
def test_every_way_to_get_a_file_reuses(hub, tmp_path, arguments):
    repo = hub.add(REPO, {NAME: OLD})
    arguments = [hub.file_url(repo, NAME) if each == "LINK" else each for each in arguments]
    for content in (OLD, NEW_HEADER):
        repo.commit({NAME: content})
        if "--manifest" in arguments:
            (tmp_path / "lock.json").write_text(run_cli("lock", REPO).stdout)
        hub.reset()
        done = run_cli("get", *arguments, cwd=tmp_path)
        assert (done.returncode, "warning" in done.stderr) == (0, False), done.stderr
    assert 0 < hub.file_bytes() <= 0.02 * len(NEW_HEADER)


@pytest.mark.parametrize("kind", ["model", "dataset"])
def test_a_program_under_run_reuses_its_cache(hub, tmp_path, monkeypatch, kind):
    pytest.importorskip("huggingface_hub")
    monkeypatch.setenv("HF_TOKEN", hub.token)
    repo = hub.add(REPO, {NAME: OLD}, type=kind, private=True)
    # Without hf_xet, which runs only in a network namespace.
    code = f"""import sys; sys.modules["hf_xet"] = None
from huggingface_hub import hf_hub_download
print(hf_hub_download({REPO!r}, {NAME!r}, repo_type={kind!r}, cache_dir={str(tmp_path)!r}), end="")
"""
    for content in (OLD, NEW_HEADER):
        repo.commit({NAME: content})
        hub.reset()
        done = run_cli("run", "--", sys.executable, "-c", code)
        assert done.returncode == 0, done.stderr
    is_right = Path(done.stdout).read_bytes() == NEW_HEADER
    assert is_right
    assert 0 < hub.file_bytes() <= 0.02 * len(NEW_HEADER)
    assert hub.token not in str([dict(r.headers) for r in hub.xet.requests])


@pytest.mark.parametrize("preferred", [False, True])
def test_preferred_mirrors_leave_the_hub_alone(hub, server, tmp_path, caplog, preferred):
    publish(hub, NEW_HEADER)
    server.put(f"/m/{NAME}", NEW_HEADER)
    lock = Manifest.from_json(run_cli("lock", REPO, "--include", NAME).stdout)
    hub.reset()
    with client(comparison=30) as made:
        mirrors = {"mirrors": f"{server.url}/m", "prefer_mirrors": preferred}
        job = made.start_prefetch(lock, tmp_path, timeout=60, **mirrors)
        is_right = (job.result() / NAME).read_bytes() == NEW_HEADER
    assert is_right
    assert bool(hub.requests) == bool(job.progress.bytes_reused) == (not preferred)
    caplog.clear()  # The one range may have come from the Hub, and an unused mirror is warned of.


def test_what_differs_comes_in_parallel_although_the_copy_ends_before_the_probe(hub):
    new = with_tensors_changed(*range(0, 80, 6))
    publish(hub, new)
    copied, go_on = threading.Event(), threading.Event()

    def hold(request, reply):
        is_probe = request.range[0] == len(new) - 1
        reply.stall_after, reply.until = 0, copied if is_probe else go_on

    hub.cdn.bend(hold, when=lambda request: request.range)
    with client(comparison=30) as made:
        job = made.start_prefetch(REPO, timeout=60)
        wait_until(lambda: job.progress.bytes_reused > 0.7 * len(new))
        copied.set()
        wait_until(lambda: hub.cdn.active >= 4)
        go_on.set()
        is_right = (job.result() / NAME).read_bytes() == new
    assert is_right


def test_progress_and_the_summary_say_what_was_reused(hub):
    repo, _ = publish(hub, NEW_TENSORS)
    progress = get()[1]
    assert progress.bytes_fetched == hub.file_bytes() <= len(OLD) / 10
    assert progress.bytes_reused == progress.bytes_total - progress.bytes_fetched
    repo.commit({NAME: NEW_HEADER})
    assert re.search(r"fetched [\d.]+ kB from .*; reused 2[01]\.\d MB", run_cli("get", REPO).stderr)


@needs_proc
@pytest.mark.parametrize("count", [1, 2])
def test_a_call_that_moves_to_worker_processes_goes_on_reusing(hub, tmp_path, monkeypatch, count):
    old = {f"{n}.safetensors": blob(8 * MiB, n) for n in range(2)}
    new = {path: b"header" + content for path, content in old.items()}
    repo, go_on = hub.add(REPO, old), threading.Event()
    get(tmp_path)
    repo.commit(new)
    hub.reset()
    monkeypatch.setenv("AIORESILIENT_WORKERS", str(count))
    for module, name, value in [
        (supervisor, "LARGE", MiB),
        (supervisor, "FULL_LOAD", 0),
        (supervisor, "SCALE_EVERY", 0.05),
        (supervisor, "WORTH_SCALING", 0),
        (shards, "WORTH_MOVING", MiB),
        (machine, "allowed_cores", lambda: 64),
        (machine, "idle_cores", lambda: 64),
    ]:
        monkeypatch.setattr(module, name, value)
    hub.xet.bend(stall_after=0, until=go_on)
    with client(comparison=30) as made:
        job = made.start_prefetch(REPO, tmp_path, timeout=60)
        wait_until(lambda: len(writers(tmp_path) & set(workers_of())) == count)
        go_on.set()
        is_right = read_tree(job.result()) == new
    assert is_right
    assert job.progress.bytes_fetched == hub.file_bytes() < MiB
    assert job.progress.bytes_reused == job.progress.bytes_total - job.progress.bytes_fetched


def test_nothing_is_asked_or_imported_without_another_large_version(hub):
    repo = hub.add(REPO, {NAME: OLD, "small.bin": BODY[: 4 * MiB]})
    code = (
        "import sys; from aioresilient import sync; sync.prefetch(sys.argv[1]); print(*sys.modules)"
    )
    modules = run_python(code, REPO).stdout
    assert "aioresilient._engine.transfer" in modules
    assert "xet" not in modules
    assert "shared_ranges" not in modules
    first, _ = len(hub.requests), get(revision=repo.sha)
    assert len(hub.requests) == first
    repo.commit({"small.bin": BODY[1 : 4 * MiB]})
    get()
    assert hub.xet_requests() == []
    assert len([r for r in hub.matching(NAME) if r.method == "HEAD"]) <= 1


def test_the_variable_turns_it_off(hub, monkeypatch):
    publish(hub, NEW_HEADER)
    monkeypatch.setenv("HF_HUB_DISABLE_XET", "1")
    assert share_fetched(hub, NEW_HEADER) >= 1
    assert hub.xet_requests() == []


def test_one_token_serves_a_commit_and_the_hubs_own_stays_with_the_hub(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", hub.token)
    shards = {f"{n}.safetensors": blob(8 * MiB, n) for n in range(3)}
    repo = hub.add(REPO, shards, private=True)
    get()
    commits = [repo.sha, repo.commit({path: b"header" + old for path, old in shards.items()})]
    hub.reset()
    get()
    assert hub.file_bytes() < MiB
    assert tokens_asked(hub) == sorted(commits)
    assert hub.token not in str([(r.target, dict(r.headers)) for r in hub.xet.requests])


def test_a_token_that_has_ended_is_renewed_once(hub):
    publish(hub, NEW_TENSORS)
    hub.xet.bend(lambda *_: hub.xet.expire(), when=lambda request: request.range, times=1)
    assert share_fetched(hub, NEW_TENSORS) <= 0.1
    assert len(tokens_asked(hub)) == 3


def test_an_older_service_is_asked_by_its_first_version(hub):
    publish(hub, NEW_TENSORS)
    hub.xet.versions = (1,)
    assert share_fetched(hub, NEW_TENSORS) <= 0.1


@split_at_once
def test_a_server_that_does_not_trim_terms_costs_only_the_searched_ranges(hub):
    publish(hub, NEW_TENSORS)
    hub.xet.trims = False
    assert 0.5 < share_fetched(hub, NEW_TENSORS) < 0.85
    assert len(hub.xet.requests) <= 2 + 3


@split_at_once
def test_searches_are_bounded(hub, monkeypatch):
    monkeypatch.setattr("aioresilient._engine.reuse.compare.MOST_PROBES", MOST_PROBES // 16)
    new = with_tensors_changed(*range(0, 80, 4))
    publish(hub, new)
    assert share_fetched(hub, new) < 1
    assert 2 < len(hub.xet.requests) <= 2 + MOST_PROBES // 16


def change_terms(change):
    def bend(request, reply):
        found = json.loads(reply.body)
        change(found)
        reply.body = json.dumps(found).encode()

    return lambda hub: hub.xet.bend(bend)


def token_reply(value):
    return lambda hub: hub.refuse(200, body=json_reply(value).body, when="/xet-read-token/")


def is_head(request):
    """The first asks for the old version's Xet id."""
    return request.method == "HEAD"


FAULTS = {
    "no-token": lambda hub: hub.refuse(404, when="/xet-read-token/"),
    "token-429": lambda hub: hub.refuse(429, {"Retry-After": 300}, when="/xet-read-token/"),
    "senseless-token": token_reply([]),
    "senseless-url": token_reply({"casUrl": "http://[", "accessToken": "a\nb"}),
    "old-version-429": lambda hub: hub.refuse(429, {"Retry-After": 300}, when=is_head, times=1),
    "down": lambda hub: hub.xet.stop(),
    "dropped": lambda hub: hub.xet.bend(drop=True),
    "401": lambda hub: hub.xet.refuse(401),
    "403": lambda hub: hub.xet.refuse(403),
    "429": lambda hub: hub.xet.refuse(429, {"Retry-After": 300}),
    "500": lambda hub: hub.xet.refuse(500),
    "probes-429": lambda hub: hub.xet.refuse(429, when=lambda request: request.range),
    "html": lambda hub: hub.xet.refuse(200, body=b"<html>"),
    "endless": lambda hub: hub.xet.bend(framing="close", endless=True),
    "no-terms": change_terms(lambda found: found["terms"].clear()),
    "null-length": change_terms(lambda found: found["terms"][0].update(unpacked_length=None)),
    "huge-offset": change_terms(lambda found: found.update(offset_into_first_range=1 << 80)),
    "reversed": change_terms(lambda found: found["terms"].reverse()),
    "one-xorb": change_terms(lambda found: [t.update(hash="a") for t in found["terms"]]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_failing_service_costs_only_the_saving(hub, fault):
    publish(hub, NEW_TENSORS)
    FAULTS[fault](hub)
    strict = Retry(attempts=1, breaker=CircuitBreaker(failures=1))
    folder, progress = get(retry=strict)
    is_right = (folder / NAME).read_bytes() == NEW_TENSORS
    assert is_right
    assert progress.bytes_fetched <= len(NEW_TENSORS)
    assert progress.retries == 0
    assert len(hub.xet_requests()) <= 20


def test_a_hub_without_xet_is_asked_nothing(make_hub, monkeypatch):
    hub = make_hub(mirror=True)
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.delenv("HF_HUB_DISABLE_XET")
    publish(hub, NEW_HEADER)
    assert share_fetched(hub, NEW_HEADER) >= 1
    assert tokens_asked(hub) == []


@pytest.mark.parametrize(
    "options",
    [
        *({"connections": n} for n in (1, 2, 8, 128)),
        {"retry": Retry(limit=RateLimit(concurrency=1))},
    ],
    ids=["1", "2", "8", "128", "rate-limit"],
)
def test_a_silent_service_is_not_waited_for(hub, monkeypatch, options):
    monkeypatch.setattr("aioresilient._sources.xet._SILENCE", 600)
    monkeypatch.setattr("aioresilient._engine.reuse.copy._LONGEST_COMPARISON", 600)
    publish(hub, NEW_HEADER)
    hub.xet.bend(stall_after=0)
    assert share_fetched(hub, NEW_HEADER, comparison=0.3, **options) >= 1


def test_a_version_that_is_gone_from_the_history_costs_only_the_saving(hub):
    repo, _ = publish(hub, NEW_HEADER)
    del repo.commits[next(iter(repo.commits))]
    assert share_fetched(hub, NEW_HEADER) >= 1


def test_a_late_answer_still_saves_what_has_not_arrived(hub):
    publish(hub, NEW_HEADER)
    answer, go_on = threading.Event(), threading.Event()
    hub.xet.bend(stall_after=0, until=answer)
    hub.cdn.bend(stall_after=0, until=go_on)
    with client(comparison=0) as made:
        job = made.start_prefetch(REPO, timeout=60)
        wait_until(lambda: len(hub.xet.requests) == 2 and hub.cdn.requests)
        answer.set()
        wait_until(lambda: job.progress.bytes_reused > 0.9 * len(OLD))
        go_on.set()
        is_right = (job.result() / NAME).read_bytes() == NEW_HEADER
    assert is_right
    assert job.progress.bytes_fetched < 0.1 * len(OLD)


def rot(path):
    before = os.stat(path)
    with open(path, "r+b") as file:
        file.seek(5 * MiB)
        file.write(b"rot")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "damage",
    [rot, lambda path: os.truncate(path, MiB), lambda path: Path(path).resolve().unlink()],
    ids=["rotten", "cut", "gone"],
)
def test_a_damaged_old_copy_costs_only_the_saving(hub, damage):
    new = with_tensors_changed(*range(40, 80))
    _, old = publish(hub, new)
    hub.xet.bend(lambda *_: damage(old), times=1)
    folder, progress = get()
    is_right = (folder / NAME).read_bytes() == new
    assert is_right
    assert len(new) - MiB <= progress.bytes_fetched <= len(new)


def test_wrong_bytes_from_the_hub_are_fetched_again(hub, caplog):
    publish(hub, NEW_TENSORS)
    hub.cdn.bend(corrupt, when=lambda request: request.method == "GET", times=1)
    assert share_fetched(hub, NEW_TENSORS) >= 1
    assert "again" in caplog.text
    caplog.clear()


def test_a_server_without_ranges_gives_the_right_file(hub):
    publish(hub, NEW_TENSORS)
    hub.cdn.bend(ignore_range)
    assert share_fetched(hub, NEW_TENSORS) > 0.5


def journalled(folder):
    return sum(each.checkpoint.total for each in partial_files(folder))


@split_at_once
def test_it_resumes_after_a_kill(hub, tmp_path):
    new = with_tensors_changed(*range(60, 80))
    publish(hub, new, tmp_path)

    def stall_at_17_mib(request, reply):
        reply.stall_after = max(0, 17 * MiB - (request.range or [0])[0])

    hub.cdn.bend(stall_at_17_mib, when=lambda request: request.method == "GET")
    with start_cli("get", REPO, "--to", tmp_path):
        wait_until(lambda: journalled(tmp_path) > 16 * MiB)
    hub.cdn.unbend()
    hub.reset()
    assert share_fetched(hub, new, tmp_path) < 0.22


def test_rotten_bytes_that_a_killed_call_has_copied_cost_only_the_saving(hub, tmp_path):
    rot(publish(hub, NEW_HEADER, tmp_path)[1])
    hub.cdn.bend(stall_after=0, when=lambda request: request.method == "GET")
    with start_cli("get", REPO, "--to", tmp_path):
        wait_until(lambda: journalled(tmp_path) > 16 * MiB)
    hub.cdn.unbend()
    hub.reset()
    assert share_fetched(hub, NEW_HEADER, tmp_path) >= 1
