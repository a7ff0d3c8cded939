"""What can be uploaded, and that the bucket gets only the right bytes."""

import os

import httpx2
import pytest

import aioresilient
from aioresilient import Manifest, RateLimit, Retry
from aioresilient._engine.sinks.bucket import destination
from aioresilient._engine.sinks.bucket.store import part_size
from aioresilient._engine.sinks.memory import MemorySink
from aioresilient._store.layout import ContentId
from aioresilient.errors import IntegrityError, ManifestError, NotFoundError
from tests.support.data import MiB, blob, sha256
from tests.support.kinds import BRISK, NAME, kinds, manifest_of
from tests.support.messages import corrupt, ignore_range
from tests.support.object_store import ObjectServer, is_part, is_write
from tests.support.uploads import FILES, LARGE, URL, get, put, write_files

pytestmark = pytest.mark.one_loop


async def test_a_folder_arrives_and_its_manifest_names_the_objects(store, folder, tmp_path):
    seen = []
    manifest = await aioresilient.upload(folder, URL.rstrip("/"), progress=seen.append)
    assert store.files("p/") == FILES
    assert {e.path: e.digest.hex for e in manifest.files} == {p: sha256(FILES[p]) for p in FILES}
    assert (seen[-1].bytes_done, seen[-1].files_done) == (manifest.size, len(FILES))
    assert [key for key in store.objects if "/." in key] == ["p/.aioresilient/manifest.json"]
    assert all("Content-MD5" in r.headers for r in store.requests if r.method == "PUT")
    await aioresilient.prefetch(manifest, tmp_path / "back")
    assert (tmp_path / "back" / LARGE).read_bytes() == FILES[LARGE]


@pytest.mark.parametrize(("url", "key"), [(URL, LARGE), (f"{URL}other.bin", "other.bin")])
def test_a_single_file_goes_into_a_prefix_or_takes_a_key(store, folder, url, key):
    aioresilient.sync.upload(folder / "config.json", URL)
    aioresilient.sync.upload(folder / LARGE, url, sha256=sha256(FILES[LARGE]))
    assert get() == {"config.json": b"{}", key: FILES[LARGE]}


def test_a_repository_is_mirrored_with_no_local_copy_and_read_only_once(store, hub, hub_cache):
    hub.add("org/model", FILES)
    put("org/model", exclude="empty")
    assert store.files("p/") == {path: FILES[path] for path in FILES if path != "empty"}
    assert not list(hub_cache.rglob("blobs/*"))
    hub.reset(), store.reset()
    put("org/model", exclude="empty")
    assert not store.matching(is_write)
    assert not hub.matching("/resolve/")


def test_files_in_the_cache_are_read_from_there(store, hub, monkeypatch):
    hub.add("org/model", FILES)
    aioresilient.sync.prefetch("org/model")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    put("org/model")
    assert store.files("p/") == FILES


def test_a_prefix_is_copied_to_another_but_not_into_itself(store):
    for path, content in FILES.items():
        store.write(f"old/{path}", content)
    put("s3://bucket/old/")
    assert get() == FILES
    store.reset()
    put("s3://bucket/old/")
    with pytest.raises(ManifestError, match="inside the destination"):
        put(URL)
    assert not store.matching(is_write)


@kinds(large=True)
def test_a_url_arrives_whatever_is_known_of_it(kind, store, server):
    put(kind.serve(server))
    assert store.files("p/") == {NAME: kind.content}


@pytest.mark.parametrize("fault", ["none", "no ranges", "cuts"])
def test_a_file_larger_than_the_memory_needs_only_one_connection(fault, store, server, monkeypatch):
    monkeypatch.setattr(destination, "_REMOTE_MEMORY", 0)
    monkeypatch.setattr(destination, "_FEWEST_PARTS_IN_MEMORY", 1)
    files = {"a": FILES[LARGE], "b": FILES[LARGE][::-1]}
    for path, content in files.items():
        server.put(path, content)
    if fault == "no ranges":
        server.bend(ignore_range)
    server.bend(cut_after=MiB, times=3 * (fault == "cuts"))
    one = Retry(attempts=None, timeout=30, backoff=BRISK, limit=RateLimit(concurrency=1))
    put(manifest_of(files, bases=[server.url]), using={"connections": 1, "retry": one})
    assert store.files("p/") == files


def test_reading_stops_while_the_bucket_takes_nothing(store, server, monkeypatch):
    monkeypatch.setattr(destination, "_REMOTE_MEMORY", 0)  # Which leaves four parts.
    content = bytes(100 * MiB)
    server.put(NAME, content)
    store.bend(delay=60, when=is_part)
    with pytest.raises(TimeoutError):
        put(manifest_of({NAME: content}, bases=[server.url]), timeout=1)
    assert len(store.stored_parts()) <= 4
    assert server.bytes_sent < 60 * MiB


@pytest.mark.parametrize("path", [LARGE, "config.json"])
def test_wrong_bytes_from_the_source_never_become_an_object(path, store, server):
    server.put(path, FILES[path])
    server.bend(corrupt)
    with pytest.raises(IntegrityError, match="sha256"):
        put(manifest_of({path: FILES[path]}, bases=[server.url]))
    assert not store.files("")
    assert not store.stored_parts()


def test_a_mirror_makes_good_another_mirrors_wrong_bytes(store, make_server):
    servers = make_server(), make_server()
    for server in servers:
        server.put(LARGE, FILES[LARGE])
    servers[0].bend(corrupt)
    put(manifest_of({LARGE: FILES[LARGE]}, bases=[server.url for server in servers]))
    assert store.files("p/") == {LARGE: FILES[LARGE]}
    assert not store.uploads


@pytest.mark.parametrize("same_time", [False, True])
def test_a_local_file_that_changes_is_an_error(same_time, store, folder):
    before = (folder / LARGE).stat()

    def change(request, reply):
        with (folder / LARGE).open("r+b") as file:
            file.write(blob(len(FILES[LARGE]), "other"))
        os.utime(folder / LARGE, ns=(0, before.st_mtime_ns + (not same_time)))

    store.reject(500, "InternalError", when=is_part, times=1)  # So that it is read again.
    store.bend(change, when=is_part, times=1)
    with pytest.raises(IntegrityError, match=r"changed|being written"):
        put(folder)
    assert LARGE not in store.files("p/")


def test_an_absent_source_or_bucket_leaves_nothing(store, folder, server):
    with pytest.raises(NotFoundError):
        put(manifest_of({LARGE: FILES[LARGE]}, bases=[server.url]))
    with pytest.raises(NotFoundError, match="bucket exists"):
        put(folder, "s3://other/p/")
    assert not store.matching(is_write)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("./folder", "not in a bucket"),
        ("https://example.invalid/p", "not in a bucket"),
        ("s3://", "no valid bucket"),
        ("s3://bucket/a//b/", "doubled"),
        ("s3://bucket/../b/", "'..'"),
        ("s3://bucket/" + "long/" * 20 + ("x" * 240 + "/") * 4, "1,024 bytes"),
    ],
)
def test_a_bad_destination_is_refused_before_any_request(url, message, store, folder):
    with pytest.raises(ManifestError, match=message):
        put(folder, url)
    assert not store.requests


def test_parts_fit_files_of_up_to_5_tib_and_a_larger_one_is_refused(store):
    for size in (6 * MiB, 50_000 * MiB, 50_000 * MiB + 1, 5 << 40):
        assert 5 * MiB <= part_size(size) <= 525 * MiB
        assert part_size(size) * 10_000 >= size
    text = f'{{"files": [{{"path": "a", "url": "/absent", "size": {(5 << 40) + 1}}}]}}'
    with pytest.raises(ManifestError, match="5 TiB"):
        put(Manifest.from_json(text))


@pytest.mark.parametrize("transport", [None, httpx2.AsyncHTTPTransport])
def test_over_tls_or_the_users_transport(transport, store, folder, ca_file, monkeypatch):
    with ObjectServer(tls=transport is None) as other:
        monkeypatch.setenv("AWS_CA_BUNDLE", str(ca_file))
        monkeypatch.setenv("AWS_ENDPOINT_URL", other.url)
        put(folder, using={"transport": transport})
        assert other.files("p/") == FILES


def test_a_buckets_options_are_honoured_or_refused(store, folder):
    options = {"server_side_encryption": "aws:kms", "sse_kms_key_id": "key"}
    put(folder, using={"buckets": {"s3://bucket": options}})
    creating = store.matching(lambda r: r.method in ("PUT", "POST") and "uploadId" not in r.query)
    assert {r.headers["x-amz-server-side-encryption-aws-kms-key-id"] for r in creating} == {"key"}
    with pytest.raises(ManifestError, match="sse_customer_key"):
        put(folder, using={"buckets": {"s3://bucket": {"sse_customer_key_base64": "a2V5"}}})


@pytest.mark.one_loop
async def test_a_file_that_is_sent_in_one_request_is_allocated_once():
    data = blob(5 * MiB)
    sink = MemorySink(ContentId(""), len(data))
    with memoryview(sink.data) as view:  # While this exists, resizing raises.
        for offset in (MiB, 0, 4 * MiB, 2 * MiB, 3 * MiB):
            await sink.write(memoryview(data)[offset : offset + MiB], offset)
        assert view == data


def test_options_for_obstores_connections_are_warned_of(store, tmp_path, caplog):
    options = {"client_options": {"default_headers": {"x-team": "a"}}}
    put(write_files(tmp_path / "run", {"a": b"a"}), using={"buckets": {"s3://bucket": options}})
    assert "ignores the option client_options" in caplog.text
