"""Servers that lack things, bend ranges, compress unasked or send wrong bytes."""

import gzip
import itertools
import random

import pytest

from aioresilient.errors import IntegrityError, UnavailableError
from tests.support.data import KiB, MiB, blob, read_tree, sha256
from tests.support.kinds import (
    NAME,
    download,
    download_all,
    every_kind,
    kinds,
    manifest_of,
    split_at_once,
    without,
)
from tests.support.messages import corrupt, ignore_range

IN_FLIGHT = 2 * MiB
"""What a server may get into the buffers of a connection that its client closes unread."""


def send(reply, start, stop, total=None):
    """Make `reply` the part from `start` to `stop` of its file."""
    reply.body = reply.whole[start:stop]
    last = start + len(reply.body) - 1
    reply.headers["Content-Range"] = f"bytes {start}-{last}/{total or len(reply.whole)}"


def on_ranges(bend):
    def ranged(request, reply):
        if reply.status == 206:
            bend(reply, *request.range)

    ranged.__name__ = bend.__name__
    return ranged


@on_ranges
def slice_with_200(reply, start, stop):
    reply.status = 200


@on_ranges
def bare_slice_with_200(reply, start, stop):
    reply.status = 200
    del reply.headers["Content-Range"]


@on_ranges
def bare_slice_with_206(reply, start, stop):
    del reply.headers["Content-Range"]


@on_ranges
def whole_with_206(reply, start, stop):
    send(reply, 0, None)


@on_ranges
def starts_early(reply, start, stop):
    send(reply, max(0, start - 4096), stop)


@on_ranges
def starts_late(reply, start, stop):
    send(reply, min(start + 1000, len(reply.whole) - 1), stop + 1000)


@on_ranges
def ends_early(reply, start, stop):
    send(reply, start, min(stop, start + len(reply.whole) // 7))


@on_ranges
def runs_to_the_end(reply, start, stop):
    send(reply, start, None)


@on_ranges
def always_the_start(reply, start, stop):
    send(reply, 0, 1000)


@on_ranges
def untold_size(reply, start, stop):
    send(reply, start, stop, "*")


def refusing_ranges(status):
    @on_ranges
    def bend(reply, start, stop):
        reply.replace(status)

    bend.__name__ = f"refuses_with_{status}"
    return bend


RANGE_BENDS = [
    ignore_range,
    slice_with_200,
    bare_slice_with_200,
    bare_slice_with_206,
    whole_with_206,
    starts_early,
    starts_late,
    ends_early,
    runs_to_the_end,
    always_the_start,
    untold_size,
    *map(refusing_ranges, (400, 416, 501)),
]


@every_kind
@pytest.mark.parametrize("bend", RANGE_BENDS)
@split_at_once
def test_a_bent_range_still_gives_the_right_bytes(kind, server, tmp_path, bend):
    manifest = kind.serve(server)
    server.bend(bend)
    if not kind.large:  # Or it would need no range.
        server.bend(cut_after=30 * KiB, times=1)
    assert download(manifest, tmp_path) == kind.content
    assert len(server.requests) <= 16
    # If each of three ranges gets the whole file, three replies may be closed before their end.
    closed_unread = 3 if kind.large and bend is whole_with_206 else 1
    assert server.bytes_sent < 2 * len(kind.content) + closed_unread * IN_FLIGHT


@every_kind
def test_a_server_without_ranges_is_read_once_on_one_stream(kind, server, tmp_path):
    manifest = kind.serve(server)
    server.bend(ignore_range)
    assert download(manifest, tmp_path) == kind.content
    assert (len(server.requests), server.bytes_sent) == (1, len(kind.content))


@kinds(large=True)
def test_a_cut_stream_without_ranges_is_read_again_from_zero(kind, server, tmp_path):
    manifest = kind.serve(server)
    server.bend(ignore_range)
    server.bend(cut_after=3 * MiB, times=1)
    assert download(manifest, tmp_path) == kind.content
    assert len(server.requests) == 2


@split_at_once
def test_one_whole_reply_among_ranges_is_not_read_through(server, tmp_path):
    content = blob(32 * MiB)
    server.put(NAME, content)
    server.bend(ignore_range, when=lambda request: request.range[1] == len(content), times=1)
    manifest = manifest_of({NAME: content}, bases=[server.url])
    assert download(manifest, tmp_path, connections=1) == content
    assert server.bytes_sent < len(content) + 4 * IN_FLIGHT


@every_kind
@pytest.mark.parametrize("framing", ["chunked", "close"])
@pytest.mark.parametrize("ranges", [True, False])
@split_at_once
def test_no_header_and_no_method_but_get_is_needed(kind, server, tmp_path, framing, ranges):
    manifest = kind.serve(server)
    server.bend(without("Accept-Ranges", "Content-Type"), framing=framing)
    server.bend(None if ranges else ignore_range)
    assert download(manifest, tmp_path) == kind.content
    assert {request.method for request in server.requests} == {"GET"}
    assert server.bytes_sent <= len(kind.content) + IN_FLIGHT


@every_kind
@pytest.mark.parametrize("what", ["each reply", "the whole file"])
def test_compression_that_was_not_asked_for_is_undone(kind, server, tmp_path, what):
    def compress(request, reply):
        if what == "the whole file":
            ignore_range(request, reply)
        reply.body = gzip.compress(reply.body, 0)
        reply.headers["Content-Encoding"] = "gzip"

    manifest = kind.serve(server)
    server.bend(compress)
    assert download(manifest, tmp_path) == kind.content
    assert len(server.requests) == 1 + (kind.large or not kind.size)


@pytest.mark.parametrize("size", [True, False])
@pytest.mark.parametrize("name", ["data.tar.gz", "data.bin"])
def test_a_file_that_is_stored_compressed_stays_as_its_digest_says(server, tmp_path, name, size):
    files = {name: gzip.compress(blob(3 * MiB), 0)}
    server.put(name, files[name], {"Content-Encoding": "gzip"})
    manifest = manifest_of(files, bases=[server.url], size=size)
    assert read_tree(download_all(manifest, tmp_path)) == files


@kinds(digest=True)
def test_wrong_bytes_are_fetched_again(kind, server, tmp_path):
    manifest = kind.serve(server)
    server.bend(corrupt, times=1)
    assert download(manifest, tmp_path) == kind.content


@kinds(digest=True)
@split_at_once
def test_bytes_that_stay_wrong_are_an_error_with_both_digests(kind, server, tmp_path):
    manifest = kind.serve(server)
    server.put(NAME, kind.other_content)
    with pytest.raises(IntegrityError) as caught:
        download(manifest, tmp_path)
    assert str(caught.value) == (
        f"the bytes from {server.url}/{NAME} have sha256:{sha256(kind.other_content)} and not "
        f"sha256:{sha256(kind.content)}; nothing was published, so check the source and any proxy"
    )
    assert server.bytes_sent <= 3.2 * len(kind.content)
    assert sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) < KiB


@kinds(digest=True, large=True)
def test_a_cache_that_spoils_only_ranges_is_got_round(kind, server, tmp_path):
    manifest = kind.serve(server)
    server.bend(corrupt, when=lambda request: request.range)
    assert download(manifest, tmp_path) == kind.content


@kinds(size=True)
@pytest.mark.parametrize("body", [b"", b"<html>Log in</html>", bytes(7 * MiB)], ids=len)
def test_a_file_of_another_size_is_refused_at_its_head(kind, server, tmp_path, body):
    manifest = kind.serve(server)
    server.put(NAME, body)
    with pytest.raises(IntegrityError, match=f"has {len(body):,} bytes and not"):
        download(manifest, tmp_path)
    assert len(server.requests) <= 6
    assert read_tree(tmp_path) == {}


@kinds(size=True)
@pytest.mark.parametrize("ranges", [True, False])
def test_an_endless_reply_cannot_fill_the_disk(kind, server, tmp_path, ranges):
    manifest = kind.serve(server)
    server.bend(None if ranges else ignore_range, endless=True)
    if kind.digest or (ranges and kind.large):
        assert download(manifest, tmp_path) == kind.content
    else:
        with pytest.raises(IntegrityError, match="holds more than"):
            download(manifest, tmp_path)
    assert server.bytes_sent < 3 * (len(kind.content) + 4 * IN_FLIGHT)


def test_an_empty_file_needs_no_request_and_two_equal_files_one(hub, tmp_path):
    twin = blob(MiB)
    files = {"empty.txt": b"", "empty.bin": b"", "a.bin": twin, "copy/b.bin": twin}
    hub.add("org/model", files)
    assert read_tree(download_all("org/model", tmp_path)) == files
    assert not hub.matching("/empty")
    assert hub.file_bytes() == len(twin)


@pytest.mark.parametrize("bend", [None, ignore_range])
@pytest.mark.parametrize("digest", [True, False])
def test_an_empty_file_of_unknown_size(server, tmp_path, digest, bend):
    server.put(NAME, b"")
    server.bend(bend)
    manifest = manifest_of({NAME: b""}, bases=[server.url], size=False, digest=digest)
    assert download(manifest, tmp_path) == b""
    assert len(server.requests) <= 2


@kinds(large=True)
def test_a_large_file_is_asked_for_in_bounded_ranges(kind, server, tmp_path):
    manifest = kind.serve(server)
    server.refuse(400, when=lambda request: not request.range or request.range[1] is None)
    assert download(manifest, tmp_path) == kind.content
    assert {request.status for request in server.requests} == {206}


def test_a_redirect_loop_ends_at_once(server, tmp_path):
    server.refuse(302, {"Location": f"/{NAME}"})
    with pytest.raises(UnavailableError, match="redirects more than 20 times; check the URL"):
        download(f"{server.url}/{NAME}", tmp_path)
    assert len(server.requests) == 21


def misbehave(seed):
    """A bend that does to each reply one thing, or nothing, by chance."""
    numbers = itertools.count()

    def bend(request, reply):
        chance = random.Random(f"{seed} {next(numbers)}")
        somewhere = chance.randrange(len(reply.body) + 1)
        match chance.randrange(12):
            case 0 | 1 | 2:
                chance.choice(RANGE_BENDS)(request, reply)
            case 3 | 4:
                reply.cut_after = somewhere
            case 5:
                reply.replace(chance.choice([429, 500, 503]))
            case 6:
                reply.drop = True
            case 7:
                reply.framing, reply.cut_after = "chunked", chance.choice([None, somewhere])
            case 8:
                reply.stall_after = somewhere if chance.random() < 0.3 else None

    return bend


@every_kind
@pytest.mark.parametrize("seed", range(2))
def test_any_mix_of_faults_gives_the_right_bytes(kind, make_server, tmp_path, seed):
    servers = [make_server() for _ in range(1 + seed % 2)]
    manifest = kind.serve(*servers)
    for number, server in enumerate(servers):
        server.bend(misbehave(f"{kind} {seed} {number}"))
    assert download(manifest, tmp_path, read=0.1) == kind.content
