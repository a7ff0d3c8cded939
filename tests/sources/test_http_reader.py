"""Ranges, and servers that lie about them, compress them, change them or sign them."""

import asyncio
import gzip
import sys
import threading
import tracemalloc
import zlib

import pytest

from aioresilient._model.failures import SourceChangedError, TransientError
from aioresilient.errors import AccessDeniedError, NotFoundError, UnavailableError
from tests.support.data import MiB, blob
from tests.support.http_client import drain, read, reader_of
from tests.support.messages import ignore_range
from tests.support.waiting import async_wait_until, wait_until

SIZE = 200_000
CONTENT = blob(SIZE)
WHOLE = (0, SIZE, False, CONTENT)
TEXT = b"All work and no play. " * 20_000


@pytest.fixture
def url(server):
    return server.put("/a.bin", CONTENT)


@pytest.fixture
def signed(hub, session):
    url = hub.file_url(hub.add("org/model", {"a.bin": CONTENT}), "a.bin")
    return reader_of(session, url, size=SIZE, has_digest=True, locate=True)


def is_head(request):
    return request.method == "HEAD"


def is_ranged(request):
    return request.range is not None


def bare_slice(request, reply):
    reply.status = 200
    del reply.headers["Content-Range"]


def compressed(encoding, compress):
    def bend(request, reply):
        reply.body = compress(reply.body)
        reply.headers["Content-Encoding"] = encoding

    return bend


async def read_parts(reader, count=8):
    step = SIZE // count
    replies = await asyncio.gather(*(read(reader, (at, at + step)) for at in range(0, SIZE, step)))
    return b"".join(reply[3] for reply in replies)


@pytest.mark.parametrize("framing", ["length", "chunked"])
async def test_ranges_and_the_whole_come_over_one_connection(session, server, url, framing):
    server.bend(framing=framing)
    reader = reader_of(session, url)
    assert await read(reader, (10, 20)) == (10, SIZE, True, CONTENT[10:20])
    assert await read(reader, (5, 2 * SIZE)) == (5, SIZE, True, CONTENT[5:])
    assert await read(reader, (SIZE, SIZE + 9)) == (SIZE, SIZE, True, b"")
    assert await read(reader) == (0, SIZE if framing == "length" else None, False, CONTENT)
    assert (server.requests[-1].range, server.connections) == (None, 1)


@pytest.mark.parametrize("framing", ["length", "chunked"])
async def test_close_keeps_the_connection_only_if_all_was_delivered(session, server, url, framing):
    server.bend(framing=framing)
    reply, buffer, filled = await reader_of(session, url).open((0, SIZE)), bytearray(SIZE), 0
    while filled < SIZE:
        filled += await reply.readinto(memoryview(buffer)[filled:])
    reply.close()
    server.bend(stall_after=10)
    (await reader_of(session, url).open((0, SIZE))).close()
    wait_until(lambda: server.open_connections == 0)
    assert (buffer, server.connections) == (CONTENT, 1)


async def test_a_trickle_is_delivered_and_a_cancel_stops_all_writing(session, server, url):
    server.bend(stall_after=10, until=(go_on := threading.Event()))
    reply, buffer = await reader_of(session, url).open(None), memoryview(bytearray(SIZE))
    assert await reply.readinto(buffer) == 10
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(reply.readinto(buffer[10:]), 0.05)
    go_on.set()
    await async_wait_until(lambda: server.open_connections == 0)
    assert buffer == CONTENT[:10] + bytes(SIZE - 10)
    with pytest.raises(TransientError):
        await reply.readinto(buffer)


async def test_a_reply_that_nobody_reads_is_not_buffered(session, server):
    reply = await reader_of(session, server.put("/a", bytes(64 * MiB))).open(None)
    await asyncio.sleep(0.3)
    assert server.bytes_sent < 16 * MiB
    reply.close()


@pytest.mark.parametrize("framing", ["length", "chunked", "close"])
@pytest.mark.parametrize("kind", ["server", "tls_server"])
async def test_the_bytes_before_a_cut_come_first(session, request, kind, framing):
    server = request.getfixturevalue(kind)
    server.bend(cut_after=70_000, framing=framing)
    reply = await reader_of(session, server.put("/a", CONTENT)).open((0, SIZE))
    buffer, filled = memoryview(bytearray(SIZE)), 0
    while filled < 70_000:
        filled += await reply.readinto(buffer[filled:])
    assert buffer[:filled] == CONTENT[:70_000]
    with pytest.raises(TransientError):
        await reply.readinto(buffer)


async def test_a_body_shorter_than_its_range_is_a_hiccup(session, server, url):
    server.bend(body=CONTENT[:5])
    with pytest.raises(TransientError, match="cut short"):
        await read(reader_of(session, url), (0, 10))


@pytest.mark.parametrize("status", [200, 206])
async def test_content_range_says_where_the_bytes_belong(session, server, url, status):
    server.bend(status=status, body=CONTENT[4:9], headers={"Content-Range": f"bytes 4-8/{SIZE}"})
    assert await read(reader_of(session, url), (6, 30)) == (4, SIZE, True, CONTENT[4:9])


@pytest.mark.parametrize("size", [None, SIZE])
@pytest.mark.parametrize("span", [(0, 10), (50, 60), (0, 2 * SIZE)])
async def test_an_ignored_range_costs_one_request(session, server, url, size, span):
    server.bend(ignore_range)
    assert await read(reader_of(session, url, size=size), span) == WHOLE
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("size", "span", "bend"),
    [
        (SIZE, (50, 60), {"fn": bare_slice}),
        (SIZE, (0, 60), {"fn": bare_slice}),
        (SIZE, (SIZE - 5, SIZE + 5), {"fn": bare_slice}),
        (SIZE, (0, 60), {"fn": bare_slice, "framing": "chunked"}),
        (None, (0, 60), {"fn": bare_slice}),
        (None, (0, 60), {"headers": {"Content-Range": "bytes 0-59/*"}}),
        (SIZE, (0, 60), {"headers": {"Content-Range": "nonsense"}}),
        (SIZE, (50, 60), {"body": CONTENT}),
        (SIZE, (0, 60), {"headers": {"Content-Type": "multipart/byteranges; boundary=x"}}),
        (SIZE, (0, 60), {"status": 416}),
        (SIZE, (50, 60), {"fn": compressed("gzip", gzip.compress)}),
    ],
)
async def test_an_ambiguous_reply_is_asked_again_without_a_range_for_good(
    session, server, url, size, span, bend
):
    server.bend(when=is_ranged, **bend)
    reader = reader_of(session, url, size=size)
    assert [await read(reader, span) for _ in range(2)] == [WHOLE, WHOLE]
    assert [request.range for request in server.requests] == [span, None, None]


async def test_an_empty_file_that_refuses_a_range(session, server):
    assert await read(reader_of(session, server.put("/a", b"")), (0, 10)) == (0, 0, False, b"")


async def test_a_known_size_stands_in_for_an_untold_one(session, server, url):
    server.bend(headers={"Content-Range": "bytes 0-9/*"})
    assert await read(reader_of(session, url, size=SIZE), (0, 10)) == (0, SIZE, True, CONTENT[:10])


def _library(name):
    return lambda data: pytest.importorskip(name).compress(data)


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [
        ("gzip", gzip.compress),
        ("X-Gzip", lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:])),
        ("deflate", zlib.compress),
        ("deflate", lambda data: zlib.compress(data, wbits=-15)),
        ("br", _library("brotli")),
        ("zstd", _library("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")),
    ],
)
async def test_unasked_compression_is_undone(session, server, encoding, compress):
    content = TEXT + CONTENT
    packed = compress(content)
    reader = reader_of(session, server.put("/a", packed, {"Content-Encoding": encoding}))
    assert await read(reader) == (0, None, False, content)
    for broken in (packed[:-5], b"\xff" * 50):
        server.put("/a", broken, {"Content-Encoding": encoding, "ETag": ""})
        with pytest.raises(TransientError, match="compressed reply"):
            await read(reader)


async def test_decompression_takes_little_memory(session, server):
    url = server.put("/a", gzip.compress(bytes(32 * MiB), 1), {"Content-Encoding": "gzip"})
    reply, buffer, total = await reader_of(session, url).open(None), memoryview(bytearray(MiB)), 0
    tracemalloc.start()
    try:
        while count := await reply.readinto(buffer):
            total += count
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert total == 32 * MiB
    assert peak < 8 * MiB


async def test_a_label_is_not_compression_and_an_unknown_one_is_an_error(session, server):
    url = server.put("/a", CONTENT, {"Content-Encoding": "utf-8"})
    assert await read(reader_of(session, url)) == WHOLE
    server.put("/a", CONTENT, {"Content-Encoding": "compress"})
    with pytest.raises(UnavailableError, match="came compressed with compress"):
        await read(reader_of(session, url))


@pytest.mark.parametrize(("name", "knows_size"), [("a.tar.gz", False), ("blob", True)])
async def test_a_stored_gzip_file_stays_as_it_is(session, server, name, knows_size):
    stored = gzip.compress(CONTENT)
    url = server.put(name, stored, {"Content-Encoding": "gzip"})
    reader = reader_of(session, url, size=len(stored) if knows_size else None)
    assert await read(reader) == (0, len(stored), False, stored)
    assert await read(reader, (5, 50)) == (5, len(stored), True, stored[5:50])


async def test_a_gzip_file_compressed_again_loses_one_layer(session, server):
    stored = gzip.compress(TEXT)
    server.bend(compressed("gzip", gzip.compress), framing="chunked")
    assert (await read(reader_of(session, server.put("/a.gz", stored))))[3] == stored


async def test_a_small_file_that_gzip_leaves_the_same_size_is_decoded(session, server):
    candidates = (blob(60) + b"a" * count for count in range(200))
    content = next(data for data in candidates if len(gzip.compress(data)) == len(data))
    server.bend(compressed("gzip", gzip.compress))
    reader = reader_of(session, server.put("/a.json", content), size=len(content))
    assert (await read(reader))[3] == content


@pytest.mark.parametrize("hidden", ["ETag", "Last-Modified"])
async def test_versions_are_never_mixed_unless_a_digest_will_tell(session, server, url, hidden):
    server.bend(lambda request, reply: reply.headers.pop(hidden))
    plain, digested = reader_of(session, url), reader_of(session, url, has_digest=True)
    first = await plain.open((0, 10))
    await drain(first)
    await read(digested, (0, 10))
    server.put("/a.bin", CONTENT[::-1])
    for reader in (plain, reader_of(session, url, version=first.version)):
        with pytest.raises(SourceChangedError):
            await reader.open((10, 20))
    assert (await read(digested, (10, 20)))[3] == CONTENT[::-1][10:20]


@pytest.mark.parametrize("etag", ['"v1"', 'W/"v1"', '"v1-gzip"', "v1"])
async def test_an_etag_is_the_same_however_it_is_dressed(session, server, etag):
    url = server.put("/a", b"x", {"ETag": etag})
    reply = await reader_of(session, url, version='"v1"').open(None)
    assert (reply.version, await drain(reply)) == ("v1", b"x")


async def test_one_head_locates_all_ranges_and_one_refreshes_them(hub, signed):
    assert await read_parts(signed) == CONTENT
    hub.cdn.expire()
    assert await read_parts(signed) == CONTENT
    assert [(request.method, request.range) for request in hub.requests] == [("HEAD", None)] * 2


async def test_a_ranged_request_that_leaves_the_origin_starts_locating(hub, session, signed):
    reader = reader_of(session, signed.name, {hub.url: {"Authorization": f"Bearer {hub.token}"}})
    await read(reader, (0, 10))
    assert await read_parts(reader) == CONTENT
    assert [request.method for request in hub.requests] == ["GET", "HEAD"]
    assert not any("Authorization" in request.headers for request in hub.cdn.requests)


async def test_a_cancelled_locator_is_relieved(hub, signed):
    hub.bend(delay=60, times=1)
    first, second = (asyncio.create_task(read(signed, (0, 10))) for _ in range(2))
    await async_wait_until(lambda: hub.requests)
    first.cancel()
    assert (await second)[3] == CONTENT[:10]


async def test_workers_share_a_failed_head_and_pushback_never_ends_locating(hub, signed):
    hub.refuse(429, {"Retry-After": 3}, times=5)
    for _ in range(5):
        errors = await asyncio.gather(
            *(signed.open((0, 9)) for _ in range(4)), return_exceptions=True
        )
        assert [error.retry_after for error in errors] == [3] * 4
    assert await read_parts(signed) == CONTENT
    assert [request.method for request in hub.requests] == ["HEAD"] * 6


@pytest.mark.parametrize("status", [400, 403, 404, 405, 501])
async def test_head_is_not_needed(hub, signed, status):
    hub.refuse(status, when=is_head)
    assert await read_parts(signed) == CONTENT
    assert len(hub.matching(is_head)) == 1


async def test_a_head_that_always_breaks_is_given_up(hub, signed):
    hub.bend(drop=True, when=is_head)
    for _ in range(3):
        with pytest.raises(TransientError):
            await signed.open((0, 10))
    assert await read_parts(signed) == CONTENT


async def test_a_mirror_that_serves_files_itself_is_asked_once(hub, signed):
    hub.mirror = True
    assert await read_parts(signed) == CONTENT
    assert len(hub.matching(is_head)) == 1


async def test_urls_signed_for_one_range_fall_back_to_a_redirect_each(hub, signed):
    hub.cdn.refuse(403, when=lambda request: "ByteRange" not in request.query)
    assert await read_parts(signed) == CONTENT
    assert len(hub.matching(is_head)) == 2


@pytest.mark.parametrize("status", [403, 404])
async def test_a_fresh_url_that_fails_too_ends_it(hub, signed, status):
    hub.cdn.refuse(status)
    with pytest.raises(AccessDeniedError, match="refuses even a fresh link") as caught:
        await signed.open((0, 10))
    assert "Signature" not in str(caught.value)
    assert len(hub.cdn.requests) == 3


async def test_a_missing_file_is_not_found(session, server):
    with pytest.raises(NotFoundError, match="/none does not exist"):
        await reader_of(session, f"{server.url}/none?token=secret", locate=True).open((0, 10))
