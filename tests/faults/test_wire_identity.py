"""Without a digest: what tells two files apart, and what allows two replies to be joined."""

import itertools

import pytest

from aioresilient import Retry
from aioresilient._model.manifest import Manifest
from aioresilient.errors import UnavailableError
from tests.support.data import KiB, MiB, blob
from tests.support.kinds import NAME, download, kinds, without
from tests.support.messages import file_reply, ignore_range

DATE = "Tue, 14 Nov 2023 22:13:20 GMT"
WEAK = {
    "etag": {"ETag": 'W/"v"', "Last-Modified": DATE},
    "date": {"ETag": "", "Last-Modified": DATE, "Date": DATE},
    "future": {"ETag": "", "Last-Modified": DATE, "Date": "Tue, 31 Oct 2023 23:00:00 GMT"},
}


def interrupt(server, source, folder):
    """A run that ends with a part of the file on disk."""
    cut = server.bend(cut_after=MiB)
    refusal = server.refuse(500, when=lambda request: request.range and request.range[0] > 0)
    with pytest.raises(UnavailableError):
        download(source, folder, retry=Retry(attempts=1))
    cut.remove(), refusal.remove(), server.reset()


@pytest.mark.parametrize("whole", [True, False], ids=["whole", "partial"])
@pytest.mark.parametrize("query", ["key={}", "token={}", "id={}&X-Amz-Signature=1", "code={}&a=1"])
def test_a_query_that_is_never_shown_still_tells_files_apart(server, tmp_path, query, whole):
    def by_query(request, reply):
        content = blob(3 * MiB, "part-2" in request.target)
        made = file_reply(request, content, {"Last-Modified": DATE})
        reply.replace(made.status, made.headers, made.body)

    url = f"{server.put(NAME, b'')}?{query}"
    server.bend(by_query)
    first = url.format("part-1")
    download(first, tmp_path) if whole else interrupt(server, first, tmp_path)
    assert download(url.format("part-2"), tmp_path) == blob(3 * MiB, True)
    assert not any(b"part-" in path.read_bytes() for path in tmp_path.glob(".*/*"))


def test_a_fresh_signature_resumes_beside_the_rest_of_its_query(server, tmp_path):
    url = server.put(NAME, blob(3 * MiB))
    interrupt(server, f"{url}?key=a&Expires=1&Signature=old", tmp_path)
    assert download(f"{url}?key=a&Expires=2&Signature=new", tmp_path) == blob(3 * MiB)
    assert min(request.range[0] for request in server.requests) > 0


def test_a_manifest_says_when_it_leaves_out_more_than_a_signature(caplog):
    for query, told in [("X-Amz-Signature=1", False), ("key=part-1", True)]:
        text = f'{{"files": [{{"path": "a", "url": "https://files.example/a?{query}"}}]}}'
        assert "?" not in Manifest.from_json(text).to_json()
        assert ("The query of https://files.example/a" in caplog.text) == told


def edited(content):
    """Other bytes at both ends alone, so that no overlap in between shows the change."""
    return b"new" + content[3:-3] + b"new"


@kinds(digest=False, validator=True)
@pytest.mark.parametrize("weak", WEAK)
@pytest.mark.parametrize("cut", [None, 50 * KiB])
@pytest.mark.parametrize("replies", [1, 2])
def test_versions_under_one_weak_validator_are_not_joined(
    kind, server, tmp_path, weak, cut, replies
):
    manifest, numbers = kind.serve(server), itertools.count(1)
    server.bend(headers=WEAK[weak])
    server.bend(
        lambda request, reply: server.put(NAME, edited(kind.content)),
        cut_after=cut,
        when=lambda request: next(numbers) == replies,
    )
    assert download(manifest, tmp_path) in (kind.content, edited(kind.content))


def test_a_weak_validator_outlasts_cuts_and_spares_a_second_download(server, tmp_path):
    url = server.put(NAME, blob(3 * MiB), WEAK["etag"])
    server.bend(cut_after=MiB, times=6)
    assert download(url, tmp_path) == blob(3 * MiB)
    server.reset()
    assert download(url, tmp_path) == blob(3 * MiB)
    assert server.bytes_sent == 1


@pytest.mark.parametrize("before", ['W/"v"', '"v"'], ids=["now", "as-once-stored"])
def test_a_part_is_not_resumed_under_a_weak_validator(server, tmp_path, before):
    url = server.put(NAME, blob(3 * MiB), {"ETag": before})
    interrupt(server, url, tmp_path)
    server.put(NAME, edited(blob(3 * MiB)), WEAK["etag"])
    assert download(url, tmp_path) == edited(blob(3 * MiB))


def test_a_stream_that_is_read_again_is_compared_from_its_first_byte(server, tmp_path):
    url, numbers = server.put(NAME, blob(MiB)), itertools.count()
    server.bend(without("ETag", "Last-Modified"))
    server.bend(ignore_range)
    server.bend(
        lambda request, reply: server.put(NAME, edited(blob(MiB))),
        cut_after=MiB // 2,
        when=lambda request: not next(numbers),
    )
    assert download(url, tmp_path) == edited(blob(MiB))


@pytest.mark.parametrize("sent", ["Fri, 01 Dec 2023 00:00:00 GMT", "Mon, 01 Jan 2024 00:00:00 GMT"])
def test_a_date_in_the_past_is_a_strong_validator(server, tmp_path, sent):
    url = server.put(NAME, blob(3 * MiB), {"ETag": "", "Last-Modified": DATE, "Date": sent})
    interrupt(server, url, tmp_path)
    assert download(url, tmp_path) == blob(3 * MiB)
    assert all(request.range[0] > 0 for request in server.requests)
