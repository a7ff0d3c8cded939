"""A file that changes while it is read, or between two runs."""

import itertools

import pytest

from aioresilient import Retry
from aioresilient.errors import IntegrityError, UnavailableError
from tests.support.data import KiB, MiB, read_tree
from tests.support.kinds import NAME, download, kinds, split_at_once, without
from tests.support.messages import ignore_range

ONE_TRY = Retry(attempts=1)


def change_after_first_reply(server, content):
    server.bend(lambda request, reply: server.put(NAME, content), times=1)


def edited(content):
    """The same size, and other bytes at both ends alone."""
    return b"new" + content[3:-3] + b"new"


def interrupt(kind, server, manifest, folder):
    """A run that ends with a part of the file on disk."""
    cut = server.bend(cut_after=MiB)
    refusal = server.refuse(500, when=lambda request: request.range[0] > 0)
    with pytest.raises(UnavailableError):
        download(manifest, folder, retry=ONE_TRY)
    cut.remove()
    refusal.remove()
    server.reset()


@kinds(digest=False, large=True)
@pytest.mark.parametrize("hidden", [(), ("ETag",)], ids=["etag", "date"])
@split_at_once
def test_a_change_between_two_ranges_is_not_mixed_in(kind, server, tmp_path, hidden):
    manifest = kind.serve(server)
    server.bend(without(*hidden))
    change_after_first_reply(server, edited(kind.content))
    assert download(manifest, tmp_path) == edited(kind.content)


@kinds(digest=False)
@pytest.mark.parametrize("bend", [None, ignore_range])
@split_at_once
def test_a_change_at_a_cut_is_not_mixed_in(kind, server, tmp_path, bend):
    def cut_and_change(request, reply):
        reply.cut_after = 50 * KiB
        server.put(NAME, kind.other_content)

    manifest = kind.serve(server)
    server.bend(bend)
    # Of a large file with no validator, the first range is not read.
    numbers, first = itertools.count(), int(kind.large and not kind.validator and not bend)
    server.bend(cut_and_change, when=lambda request: next(numbers) == first)
    assert download(manifest, tmp_path) == kind.other_content


@kinds(size=False, digest=False)
@pytest.mark.parametrize("length", [0, 1000, 7 * MiB])
def test_a_change_of_size_is_not_mixed_in(kind, server, tmp_path, length):
    manifest = kind.serve(server)
    server.bend(cut_after=50 * KiB, times=1)
    new = (kind.content * 80)[:length]
    change_after_first_reply(server, new)
    assert download(manifest, tmp_path) == new


@split_at_once
def test_a_stream_of_untold_size_that_shrinks_at_a_cut_is_not_mixed_in(server, tmp_path):
    url = server.put(NAME, bytes(MiB))
    server.bend(without("ETag", "Last-Modified"))
    server.bend(ignore_range, framing="chunked")
    server.bend(
        lambda request, reply: server.put(NAME, b"new"),
        cut_after=MiB // 2,
        when=(lambda request: len(server.requests) == 2),
    )
    assert download(url, tmp_path, retry=Retry(attempts=5)) == b"new"


@kinds(digest=True, large=True)
@split_at_once
def test_a_change_from_under_a_digest_is_an_error(kind, server, tmp_path):
    manifest = kind.serve(server)
    change_after_first_reply(server, edited(kind.content))
    with pytest.raises(IntegrityError, match="nothing was published"):
        download(manifest, tmp_path)
    assert read_tree(tmp_path) == {}


@kinds(large=True, validator=True)
def test_servers_that_each_make_up_a_validator_are_read_in_one_request(kind, server, tmp_path):
    manifest = kind.serve(server)
    numbers = itertools.count()
    server.bend(lambda request, reply: reply.headers.update(ETag=f'"{next(numbers)}"'))
    assert download(manifest, tmp_path) == kind.content


@kinds(large=True, validator=True)
@split_at_once
def test_a_file_that_never_settles_is_an_error(kind, server, tmp_path):
    manifest = kind.serve(server)
    numbers = itertools.count()
    server.bend(lambda request, reply: reply.headers.update(ETag=f'"{next(numbers)}"'))
    server.bend(cut_after=MiB)
    with pytest.raises(IntegrityError, match=f"^{server.url}/{NAME} has changed; run again once"):
        download(manifest, tmp_path)
    assert read_tree(tmp_path) == {}


@kinds(lambda kind: kind.digest or kind.validator, large=True)
def test_a_second_run_goes_on_from_the_first(kind, server, tmp_path):
    manifest = kind.serve(server)
    interrupt(kind, server, manifest, tmp_path)
    assert download(manifest, tmp_path) == kind.content
    assert min(request.range[0] for request in server.requests) == MiB


@kinds(digest=False, large=True)
@pytest.mark.parametrize("hidden", [(), ("ETag",), ("ETag", "Last-Modified")], ids=len)
@split_at_once
def test_a_change_between_two_runs_is_not_mixed_in(kind, server, tmp_path, hidden):
    manifest = kind.serve(server)
    interrupt(kind, server, manifest, tmp_path)
    server.put(NAME, edited(kind.content))
    server.bend(without(*hidden))
    assert download(manifest, tmp_path) == edited(kind.content)


@kinds(validator=True, size=False)
@pytest.mark.parametrize("bend", [None, ignore_range])
def test_a_whole_file_is_fetched_again_only_if_it_has_changed(kind, server, tmp_path, bend):
    manifest = kind.serve(server)
    server.bend(bend)
    written = download(manifest, tmp_path) and (tmp_path / NAME).stat().st_ino
    assert download(manifest, tmp_path) == kind.content
    assert (tmp_path / NAME).stat().st_ino == written
    server.put(NAME, kind.other_content)
    assert download(manifest, tmp_path) == kind.other_content
