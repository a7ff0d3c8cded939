import asyncio
import contextlib
import socket
import subprocess
import sys
import traceback

import pytest

from aioresilient._model.failures import SourceChangedError, TransientError
from aioresilient._sources import bucket_listing, obstore_loader
from aioresilient._sources.bucket import Buckets, BucketSource
from aioresilient.errors import AccessDeniedError, ManifestError, NotFoundError, UnavailableError
from tests.support.s3 import s3 as s3
from tests.support.s3 import s3_environment

DATA = bytes(range(256)) * 4000


async def drain(reply):
    data, buffer = bytearray(), memoryview(bytearray(100_000))
    try:
        while count := await reply.readinto(buffer):
            data += buffer[:count]
    finally:
        reply.close()
    return data


@contextlib.asynccontextmanager
async def scripted(status, body=b"", *, length=None, headers=""):
    """A server that gives one answer to everything. Yields its URL and the requests it saw."""
    requests = []

    async def answer(reader, writer):
        requests.append((await reader.readuntil(b"\r\n\r\n")).decode())
        head = f"HTTP/1.1 {status} X\r\nConnection: close\r\n{headers}"
        writer.write(f"{head}Content-Length: {length or len(body)}\r\n\r\n".encode() + body)
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", requests


async def once(request, host, name):
    return await request(60)


async def listed(url, retrier=once):
    return await BucketSource(Buckets(None)).list(url, retrier)


def reader_at(s3, endpoint, version=None):
    return Buckets({s3.url: {**s3.config, "endpoint": endpoint}}).reader(f"{s3.url}/key", version)


@pytest.mark.parametrize("suffix", ["/model", "/model/"])
async def test_a_prefix_lists_its_files_and_no_folder_markers(s3, suffix):
    files = {"a b#?%41+é.bin": b"abc", "empty": b"", "sub/deep/x": b"12345"}
    markers = ["", "sub/", "sub/deep/", "void/", "old_$folder$", ".aioresilient/state"]
    for key, data in {**files, **dict.fromkeys(markers, b"")}.items():
        s3.put(f"model/{key}", data)
    s3.put("model-other/y", b"no")
    buckets = Buckets(None)
    listing = await listed(s3.url + suffix)
    assert (listing.name, listing.single) == ("model", False)
    assert {entry.path: entry.size for entry in listing.entries} == {
        path: len(data) for path, data in files.items()
    }
    for entry in listing.entries:
        reply = await buckets.reader(entry.urls[0], entry.version).open((0, 100))
        assert (await drain(reply), reply.version) == (files[entry.path], entry.version)


@pytest.mark.parametrize("data", [b"", b"abc"])
async def test_an_object_is_listed_alone(s3, data):
    url = s3.put("dir/file.bin", data)
    listing = await listed(url)
    (entry,) = listing.entries
    assert listing.single
    assert (entry.path, entry.urls, entry.size) == ("file.bin", (url,), len(data))


async def test_a_whole_bucket_is_listed_by_pages_up_to_the_limit(s3, monkeypatch):
    for index in range(5):
        s3.put(f"file{index}", b"x")
    monkeypatch.setattr(bucket_listing, "_PAGE", 2)
    pages = []

    async def counting(request, host, name):
        pages.append(1)
        return await request(60)

    listing = await listed(s3.url, counting)
    assert (listing.name, len(listing.entries), len(pages)) == (s3.name, 5, 3)
    monkeypatch.setattr(bucket_listing, "MAX_FILES", 4)
    with pytest.raises(ManifestError, match="more than 4 objects"):
        await listed(s3.url)


async def test_what_is_absent_is_not_found(s3):
    for url in (s3.url, f"{s3.url}/nope", "s3://no-such-bucket/x"):
        with pytest.raises(NotFoundError, match=url):
            await listed(url)
    with pytest.raises(NotFoundError):
        await Buckets(None).reader(f"{s3.url}/nope", None).open((0, 5))


async def test_a_span_is_read_and_cut_at_the_end(s3):
    reader = Buckets(None).reader(s3.put("file", DATA), None)
    size = len(DATA)
    for span in [None, (0, 1), (7, 700_000), (size - 3, size + 9), (size, size + 9), (5, 5)]:
        reply = await reader.open(span)
        start, end = span or (0, None)
        assert (reply.offset, reply.size, reply.ranged) == (start, size, True)
        assert await drain(reply) == DATA[start:end]


@pytest.mark.parametrize("new", [b"other", b""])
async def test_reads_are_pinned_to_the_first_version_seen(s3, new):
    reader = Buckets(None).reader(s3.put("file", b"first"), None)
    await drain(await reader.open((0, 2)))
    s3.put("file", new)
    with pytest.raises(SourceChangedError):
        await reader.open((2, 4))


async def test_a_server_that_ignores_the_condition_is_found_out(s3):
    async with scripted(200, b"new", headers='ETag: "b"\r\n') as (endpoint, requests):
        with pytest.raises(SourceChangedError):
            await reader_at(s3, endpoint, '"a"').open(None)
    assert 'if-match: "a"' in requests[0].lower()


@pytest.mark.parametrize(
    ("status", "code", "raised", "words"),
    [
        (400, "ExpiredToken", AccessDeniedError, "ExpiredToken"),
        (400, "RequestTimeout", TransientError, "400"),
        (400, "InvalidArgument", UnavailableError, "400 InvalidArgument"),
        (403, "AccessDenied", AccessDeniedError, "credentials"),
        (500, "InternalError", TransientError, "500"),
        (503, "SlowDown", TransientError, "503 SlowDown"),
    ],
)
async def test_an_answer_is_translated_after_one_request(s3, status, code, raised, words):
    body = f"<Error><Code>{code}</Code><Token>hush</Token></Error>".encode()
    async with scripted(status, body) as (endpoint, requests):
        with pytest.raises(raised, match=words) as caught:
            await reader_at(s3, endpoint).open((0, 5))
    assert len(requests) == 1
    assert getattr(caught.value, "pushback", False) == (status == 503)
    assert "hush" not in "".join(traceback.format_exception(caught.value))


async def test_replies_that_are_always_cut_still_deliver_their_bytes(s3):
    async with scripted(200, b"abc", length=10) as (endpoint, _):
        reader, buffer = reader_at(s3, endpoint), memoryview(bytearray(10))
        with pytest.raises(TransientError):
            await drain(await reader.open(None))
        reply = await reader.open(None)
        assert buffer[: await reply.readinto(buffer)] == b"abc"
        with pytest.raises(TransientError):
            await reply.readinto(buffer)


async def test_a_refused_connection_is_transient_but_missing_credentials_are_not(
    s3, monkeypatch, tmp_path
):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(TransientError, match=f"/key: connection refused at {endpoint}$"):
            await reader_at(s3, endpoint).open(None)
        monkeypatch.setenv("AWS_METADATA_ENDPOINT", endpoint)
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
        with pytest.raises(AccessDeniedError, match="no credentials"):
            await listed(s3.url)


async def test_an_object_without_a_length_is_not_retried(server):
    server.put("/bucket/key", b"text")
    server.bend(framing="chunked")
    buckets = Buckets({"gs://bucket": {"base_url": server.url, "skip_signature": True}})
    with pytest.raises(UnavailableError, match=r"without a length.*Content-Encoding: gzip"):
        await buckets.reader("gs://bucket/key", None).open(None)


async def test_https_to_a_plain_endpoint_is_not_retried(s3):
    with pytest.raises(UnavailableError, match="answered, but not in TLS"):
        await reader_at(s3, s3.endpoint.replace("http:", "https:")).open(None)


async def test_missing_google_credentials_name_googles_variables(server, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    reader = Buckets({"gs://bucket": {"base_url": server.url}}).reader("gs://bucket/key", None)
    with pytest.raises(AccessDeniedError, match="set GOOGLE_APPLICATION_CREDENTIALS"):
        await reader.open(None)


async def test_a_bucket_gets_its_own_endpoint_and_credentials_and_no_others(s3, monkeypatch):
    async with scripted(200) as (usual, to_usual), scripted(200) as (own, to_own):
        environment = {"AWS_SESSION_TOKEN": "usual-token", "AWS_ENDPOINT_URL_S3": usual}
        for name, value in {**s3_environment(usual), **environment}.items():
            monkeypatch.setenv(name, value)
        options = {"endpoint": own, "access_key_id": "own-id", "secret_access_key": "own"}
        buckets = Buckets({"s3://own/": options})
        for url in ("s3://own/key", "s3://usual/key"):
            await drain(await buckets.reader(url, None).open(None))
    assert [("own-id" in text, "usual-token" in text) for text in to_own] == [(True, False)]
    assert [("own-id" in text, "usual-token" in text) for text in to_usual] == [(False, True)]


async def test_an_aws_profile_is_used(s3, monkeypatch, tmp_path):
    file = tmp_path / "credentials"
    file.write_text("[team]\naws_access_key_id = team-id\naws_secret_access_key = x\n")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file))
    monkeypatch.setenv("AWS_PROFILE", "team")
    async with scripted(200) as (endpoint, requests):
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        await drain(await Buckets(None).reader("s3://bucket/key", None).open(None))
    assert "Credential=team-id/" in requests[0]


async def test_a_misspelt_option_is_named(s3):
    with pytest.raises(ManifestError, match="regoin"):
        await Buckets({s3.url: {"regoin": "x"}}).locate(s3.url)


async def test_a_setting_that_obstore_panics_at_is_not_retried(server):
    config = {"gs://bucket": {"base_url": server.url, "bearer_token": "dummy\n"}}
    with pytest.raises(ManifestError, match="line break"):
        await BucketSource(Buckets(config)).list("gs://bucket/p/", once)


async def test_without_obstore_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setattr(obstore_loader, "_by_process", {})
    monkeypatch.setitem(sys.modules, "obstore", None)
    with pytest.raises(ManifestError, match=r"aioresilient\[s3\]"):
        await Buckets(None).locate("s3://bucket/key")


FORKING = """
import asyncio, os, signal, sys
url, user = sys.argv[1:]

def read():
    from aioresilient._sources.bucket import Buckets, BucketSource
    global buckets
    buckets = globals().get("buckets") or Buckets(None)
    signal.alarm(60)
    listing = BucketSource(buckets).list(url, lambda request, *_: request(60))
    print(asyncio.run(listing).entries[0].size, flush=True)

if user == "obstore":
    import obstore
    obstore.store.from_url(url, client_options={"allow_http": True}).list().collect()
else:
    read()
for generation in range(2):
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
        break
    read()
read()
os._exit(0)
"""


@pytest.mark.parametrize(("user", "reads"), [("aioresilient", 6), ("obstore", 5)])
def test_children_and_their_parents_work_after_a_fork(s3, user, reads):
    s3.put("file", b"abc")
    command = [sys.executable, "-c", FORKING, s3.url, user]
    result = subprocess.run(command, capture_output=True, text=True, timeout=150)
    assert (result.returncode, result.stdout.split()) == (0, ["3"] * reads), result.stderr
