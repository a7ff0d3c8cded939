"""`Client(sources=...)` and `max_bytes`."""

import asyncio
import gzip
import json

import pytest

from aioresilient import Client, Manifest, sync
from aioresilient._cli.app import run_command
from aioresilient.errors import ManifestError, NotFoundError
from tests.support.data import MiB, blob, sha256
from tests.support.messages import ignore_range
from tests.support.models import write_tree

pytestmark = pytest.mark.one_loop

FILES = {"config.json": b"{}", "model.bin": blob(MiB)}
TOTAL = MiB + 2


def manifest(*files):
    return Manifest.from_json(json.dumps({"files": files}))


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@pytest.fixture
async def hub_only(hub):
    hub.add("org/model", FILES)
    async with Client(sources=["hub"]) as client:
        yield client


@pytest.fixture
def others(hub, server, tmp_path, monkeypatch):
    """Things to read that are not files of the Hub's repositories."""
    monkeypatch.chdir(tmp_path)
    write_tree(tmp_path, {"private/key": b"secret"})
    return [
        "./private/key",
        f" {tmp_path}/private",
        f"FILE://{tmp_path}/private/key",
        server.put("/org/model/resolve/main/key", b"secret"),
        f"{hub.url}@{server.url.removeprefix('http://')}/org/model/resolve/main/key",
        f"{hub.url}/api/whoami-v2",
        f"{hub.url}/api/models/org/model/resolve/main",
        f"{hub.url}/org/model/resolve/main/../../../../api/whoami-v2",
        f"{hub.url}/org/model/resolve/main/%2e%2e/%2e%2e/%2e%2e/%2e%2e/api/whoami-v2",
        "s3://bucket/key",
    ]


@pytest.mark.parametrize(
    "call",
    [
        lambda client, other: client.prefetch(other, "out"),
        lambda client, other: client.prefetch(["org/model", other], "out"),
        lambda client, other: client.start_prefetch(other, "out"),
        lambda client, other: client.fetch(other, "out"),
        lambda client, other: client.resolve(other),
        lambda client, other: client.prefetch("org/model", "out", mirrors=other),
        lambda client, other: client.prefetch(other, "out", checksums=other),
        lambda client, other: client.download(manifest({"path": "a", "url": other}), "out"),
    ],
    ids=["source", "list", "job", "fetch", "resolve", "mirror", "checksums", "manifest"],
)
async def test_another_kind_is_refused_before_any_io(hub_only, others, call, hub, server, tmp_path):
    for other in others:
        with pytest.raises(ManifestError):
            await call(hub_only, other)
    assert (hub.requests, server.requests, (tmp_path / "out").exists()) == ([], [], False)


async def test_the_kinds_that_are_named_are_accepted(hub_only, hub, server, tmp_path):
    lock = await hub_only.resolve("org/model")
    for number, source in enumerate(("org/model", f"{hub.url}/org/model", lock)):
        folder = await hub_only.prefetch(source, tmp_path / str(number))
        assert (folder / "model.bin").read_bytes() == FILES["model.bin"]

    url = server.put("/a", b"a")
    write_tree(tmp_path, {"SUMS": f"{sha256(b'a')}  a".encode()})
    async with Client(sources=("http", "local")) as client:
        await client.prefetch(server.url, tmp_path / "out", checksums=tmp_path / "SUMS")
        with pytest.raises(ManifestError, match=r"kind 'hub'; .* only 'http' and 'local'"):
            await client.prefetch("org/model")
    async with Client(sources="http") as client:
        assert (await client.fetch(url, tmp_path / "a")).read_bytes() == b"a"
        with pytest.raises(ManifestError, match="kind 'local'"):
            await client.prefetch(server.url, tmp_path / "out", checksums=tmp_path / "SUMS")


async def test_an_error_does_not_tell_which_local_paths_exist(hub_only, others):
    with pytest.raises(NotFoundError) as caught:
        await hub_only.prefetch("private/key")
    assert "local" not in str(caught.value)


@pytest.mark.parametrize("sources", [[], ["s3"], [None]])
def test_an_unknown_kind_is_an_error(sources):
    with pytest.raises(ValueError, match="hub, http, bucket, local"):
        Client(sources=sources)


def test_listed_sizes_are_refused_before_a_byte_is_fetched(hub, hub_cache):
    hub.add("org/model", FILES)
    with pytest.raises(ManifestError, match=f"{TOTAL:,} bytes"):
        sync.prefetch("org/model", max_bytes=TOTAL - 1)
    assert (hub.matching("/resolve/"), bytes_in(hub_cache)) == ([], 0)
    assert sync.prefetch("org/model", include="*.json", max_bytes="1k").exists()
    assert sync.prefetch("org/model", max_bytes=TOTAL).exists()
    with pytest.raises(ManifestError):  # The answer does not depend on the cache.
        sync.prefetch("org/model", max_bytes=TOTAL - 1)


def test_the_sizes_that_servers_tell_are_added_up_first(server, tmp_path):
    urls = [server.put("/a", blob(MiB)), server.put("/b", blob(MiB))]
    for source, limit in ((urls[0], MiB - 1), (urls, 2 * MiB - 1)):
        with pytest.raises(ManifestError, match="limit"):
            sync.prefetch(source, tmp_path, max_bytes=limit)
    assert bytes_in(tmp_path) == 0
    server.bend(cut_after=1000, times=3)
    assert len(sync.prefetch(urls, tmp_path, max_bytes=2 * MiB)) == 2


@pytest.mark.parametrize("kind", ["endless", "compressed", "two"])
def test_a_source_of_unknown_size_is_stopped_and_leaves_nothing(server, tmp_path, kind):
    headers = {"Content-Encoding": "gzip"} if kind == "compressed" else {}
    body = gzip.compress(bytes(9 * MiB)) if headers else blob(2 * MiB)
    server.refuse(200, headers, body=body)
    server.bend(framing="chunked", endless=kind == "endless")
    urls = [f"{server.url}/{name}.txt" for name in ("ab" if kind == "two" else "a")]
    with pytest.raises(ManifestError, match="limit"):
        sync.prefetch(urls, tmp_path / "out", max_bytes=3 * MiB)
    assert bytes_in(tmp_path) < (3 * MiB if kind == "two" else 1000)


@pytest.mark.parametrize("hashed", [False, True])
def test_a_file_of_unknown_size_counts_also_when_it_is_there_already(server, tmp_path, hashed):
    files = []
    for name in "ab":
        content = name.encode() * 2 * MiB
        digest = {"sha256": sha256(content)} if hashed else {}
        files.append({"path": name, "url": server.put(f"/{name}", content), **digest})
    server.bend(ignore_range, framing="chunked")
    sync.prefetch(manifest(files[0]), tmp_path, max_bytes=3 * MiB)
    with pytest.raises(ManifestError, match="limit"):
        sync.prefetch(manifest(*files), tmp_path, max_bytes=3 * MiB)


async def test_callers_of_one_url_each_keep_their_own_limit(server, tmp_path):
    url = server.put("/a", blob(MiB))
    for limits in ((None, 1000), (1000, None)):
        async with Client() as client:
            calls = [client.fetch(url, tmp_path / f"{limits}{n}", max_bytes=n) for n in limits]
            outcomes = await asyncio.gather(*calls, return_exceptions=True)
        refused = [isinstance(outcome, ManifestError) for outcome in outcomes]
        assert refused == [limit is not None for limit in limits]
        assert outcomes[limits.index(None)].read_bytes() == blob(MiB)


@pytest.mark.parametrize("limit", [-1, float("nan"), True, "much", "5M/s"])
def test_a_limit_that_is_no_size_is_an_error(limit):
    with pytest.raises((TypeError, ValueError), match=r"max_bytes|size"):
        sync.prefetch("org/model", max_bytes=limit)


def test_the_command_line(hub, capfd):
    hub.add("org/model", FILES)
    assert run_command(["get", "org/model", "--max-bytes", "1M"]) != 0
    assert "the limit is 1,000,000" in capfd.readouterr().err
    assert run_command(["get", "org/model", "--max-bytes", "2MiB"]) == 0
