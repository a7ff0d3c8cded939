"""Mirrors can come first, a cache can be one, and variables can name them."""

import pytest

from aioresilient import Backoff, errors, retry, start_prefetch, sync
from aioresilient._api.configure import make_settings
from tests.support import kinds
from tests.support.data import MiB, read_tree, sha256
from tests.support.environment import dead_url
from tests.support.locks import lock_of
from tests.support.models import MODEL, WEIGHTS, write_tree
from tests.support.processes import run_cli

pytestmark = pytest.mark.one_loop


@pytest.fixture
def repo(hub):
    return hub.add("org/model", MODEL)


@pytest.fixture
def mirror(server):
    for path, content in MODEL.items():
        server.put(f"/m/{path}", content)
    return f"{server.url}/m"


def fetch(mirrors, source="org/model", **options):
    assert (
        read_tree(sync.prefetch(source, mirrors=mirrors, prefer_mirrors=True, **options)) == MODEL
    )


def test_a_slow_and_flaky_mirror_still_gives_everything(hub, repo, server, mirror):
    server.bend(delay=0.05)
    server.refuse(503, times=3)

    fetch(mirror)

    assert hub.file_requests() == []


def test_the_origin_gives_what_the_mirror_lacks_or_has_wrong(hub, repo, server, mirror):
    server.remove("/m/config.json")
    server.put("/m/tokenizer.json", MODEL["tokenizer.json"].upper())

    fetch(mirror)

    assert hub.file_bytes() == len(MODEL["config.json"] + MODEL["tokenizer.json"])


def test_a_second_mirror_comes_before_the_origin(hub, repo, server, mirror, tmp_path):
    server.put(f"/m/{WEIGHTS}", bytes(3 * MiB))

    fetch([mirror, write_tree(tmp_path, {WEIGHTS: MODEL[WEIGHTS]})])

    assert hub.file_requests() == []


@pytest.mark.parametrize("fault", ["dead", "failing", "pausing"])
async def test_the_origin_stands_in_for_a_mirror_that_is_down(repo, server, mirror, fault, caplog):
    server.refuse(*((429, {"Retry-After": 200}) if fault == "pausing" else (503,)))
    mirror = f"{dead_url()}/m" if fault == "dead" else mirror

    async with kinds.client(failover=0.5) as client:
        folder = await client.prefetch("org/model", mirrors=mirror, prefer_mirrors=True)

    assert read_tree(folder) == MODEL
    assert f"The mirror {mirror} gave nothing" in caplog.text


async def test_the_origins_turn_comes_while_no_request_is_open(server, tmp_path):
    url, policy = server.put("/a", b"a"), retry(backoff=Backoff(initial=600, maximum=600))
    options = {"sha256": sha256(b"a"), "mirrors": f"{dead_url()}/a", "prefer_mirrors": True}

    async with kinds.client(retry=policy, failover=0.5) as client:
        assert (await client.fetch(url, tmp_path, timeout=30, **options)).read_bytes() == b"a"


def test_a_hit_gives_no_warning_of_a_mirror(repo, mirror, caplog):
    fetch(mirror)
    fetch(mirror)

    assert caplog.messages == []


def test_a_file_without_a_digest_comes_from_the_mirror(server, make_server, tmp_path):
    url, mirror = server.put("/a", b"a"), make_server().put("/a", b"a")

    assert sync.fetch(url, tmp_path, mirrors=mirror, prefer_mirrors=True).read_bytes() == b"a"
    assert server.requests == []


@pytest.mark.parametrize("named", ["home", "home/hub", "home/hub/models--org--model"])
@pytest.mark.parametrize("links", [True, False])
def test_another_nodes_cache_is_a_mirror(hub, repo, tmp_path, monkeypatch, named, links):
    with monkeypatch.context() as other_node:
        other_node.setenv("HF_HUB_DISABLE_SYMLINKS", str(int(not links)))
        sync.prefetch("org/model", cache_dir=tmp_path / "home/hub")
    if links:  # Its blobs serve a later commit too.
        repo.commit({})
    hub.reset()

    fetch(tmp_path / named, lock_of("org/model"), to_cache=True)

    assert hub.file_requests() == []


def test_variables_name_the_mirrors_and_the_preference(hub, repo, mirror, monkeypatch, tmp_path):
    monkeypatch.setenv("AIORESILIENT_MIRRORS", f"{tmp_path} , {mirror}")
    monkeypatch.setenv("AIORESILIENT_PREFER_MIRRORS", "1")

    assert read_tree(sync.prefetch("org/model")) == MODEL
    assert run_cli("get", "org/model", "--cache-dir", tmp_path / "other").returncode == 0

    assert hub.file_requests() == []
    assert mirror not in lock_of("org/model").to_json() + run_cli("lock", "org/model").stdout


def test_one_mirror_holds_many_repositories_and_commits(hub, repo, server, monkeypatch, tmp_path):
    data = hub.add("org/set", MODEL | {"extra": b"x"}, type="dataset")
    write_tree(tmp_path / "m/org/model" / repo.sha, MODEL)
    write_tree(tmp_path / "m/datasets/org/set" / data.sha, MODEL | {"extra": b"x"})
    monkeypatch.setenv("AIORESILIENT_MIRRORS", mirror := f"{tmp_path}/m/{{repo}}/{{commit}}")
    url = server.put("/a", b"a")

    job = start_prefetch(["org/model", "datasets/org/set"], prefer_mirrors=True)
    job.result()

    assert list(job.progress.bytes_by_source) == [f"{tmp_path}/m"]
    assert sync.fetch(url, tmp_path, sha256=sha256(b"a")).read_bytes() == b"a"
    with pytest.raises(errors.ManifestError, match=r"\{repo\} in a mirror needs a repository"):
        sync.fetch(url, tmp_path, mirrors=mirror)


def test_a_variables_mirror_serves_no_file_without_a_digest(server, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("AIORESILIENT_MIRRORS", str(write_tree(tmp_path / "m", {"a": b"other"})))
    monkeypatch.setenv("AIORESILIENT_PREFER_MIRRORS", "1")

    assert sync.fetch(server.put("/a", b"right"), tmp_path).read_bytes() == b"right"
    assert caplog.messages == []


def test_a_variable_sets_the_rate_unless_an_option_does(monkeypatch):
    monkeypatch.setenv("AIORESILIENT_MAX_RATE", "2M")

    assert (make_settings().max_rate, make_settings(max_rate=5).max_rate) == (2e6, 5)


def test_the_variables_rate_holds_for_the_modules_functions(repo, monkeypatch):
    monkeypatch.setenv("AIORESILIENT_MAX_RATE", "10k")

    with pytest.raises(TimeoutError):
        sync.prefetch("org/model", timeout=1)


@pytest.mark.parametrize("name", ["MIRRORS", "PREFER_MIRRORS", "MAX_RATE"])
def test_a_bad_variable_is_named(name):
    done = run_cli("get", "org/model", env={f"AIORESILIENT_{name}": "ftp://what"})

    assert (done.returncode, f"AIORESILIENT_{name}" in done.stderr) == (2, True)
