"""Mirrors that die, lie, pause, lack the file or ignore ranges."""

import logging

import pytest

from aioresilient import Retry
from aioresilient.errors import AccessDeniedError, NotFoundError, UnavailableError
from tests.support.data import KiB, MiB, blob, read_tree
from tests.support.kinds import (
    BRISK,
    NAME,
    brisk,
    download,
    download_all,
    every_kind,
    kinds,
    manifest_of,
    split_at_once,
)
from tests.support.messages import ignore_range

BIG = blob(24 * MiB)
either = pytest.mark.parametrize("bad", [0, 1])


@pytest.fixture
def pair(make_server):
    return make_server(), make_server()


def serve(servers, files, **known):
    for server in servers:
        for path, content in files.items():
            server.put(path, content)
    return manifest_of(files, bases=[server.url for server in servers], **known)


def warnings(caplog):
    return [record.message for record in caplog.records if record.levelno >= logging.WARNING]


FAULTS = {
    "dead": lambda server: server.stop(),
    "silent": lambda server: server.bend(delay=600),
    "failing": lambda server: server.refuse(500),
    "pausing": lambda server: server.refuse(429, {"Retry-After": 300}),
    "pausing for a day": lambda server: server.refuse(429, {"Retry-After": 86400}),
    "lacking": lambda server: server.refuse(404),
    "denying": lambda server: server.refuse(403),
}


@every_kind
@pytest.mark.parametrize("fault", FAULTS)
def test_the_second_place_stands_in_for_the_first(kind, pair, tmp_path, fault):
    manifest = kind.serve(*pair)
    FAULTS[fault](pair[0])
    assert (
        download(manifest, tmp_path, failover=0.1, read=0.3 if fault == "silent" else 30)
        == kind.content
    )
    assert len(pair[0].requests) <= 20


@pytest.mark.parametrize("size", [True, False])
@split_at_once
def test_two_equal_mirrors_each_carry_over_30_percent(pair, tmp_path, size):
    for server in pair:
        server.bend(rate=4 * MiB)
    # With a connection for every range, the mirror that answered first could take them all.
    assert download(serve(pair, {NAME: BIG}, size=size), tmp_path, connections=4) == BIG
    assert min(server.bytes_sent for server in pair) > 0.3 * len(BIG)
    assert sum(server.bytes_sent for server in pair) < 1.3 * len(BIG)


def test_small_files_are_spread_over_mirrors_too(pair, tmp_path):
    files = {f"{number}.bin": blob(KiB, number) for number in range(100)}
    for server in pair:
        server.bend(delay=0.05)
    assert read_tree(download_all(serve(pair, files), tmp_path)) == files
    assert sorted(len(server.requests) for server in pair)[0] > 30
    assert sum(len(server.requests) for server in pair) == 100


@either
@pytest.mark.parametrize("death", [{"drop": True}, {"stall_after": 0}], ids=["drops", "stalls"])
@split_at_once
def test_a_mirror_that_dies_on_the_way_is_left(pair, tmp_path, bad, death):
    manifest = serve(pair, {NAME: BIG})
    pair[1 - bad].bend(rate=16 * MiB)
    pair[bad].bend(**death, when=lambda request: len(pair[bad].requests) > 1)
    assert download(manifest, tmp_path, read=0.3) == BIG
    assert sum(server.bytes_sent for server in pair) < 1.2 * len(BIG)
    assert len(pair[bad].requests) < 25


@pytest.mark.parametrize("digest", [True, False])
@pytest.mark.parametrize("fault", ["silent", "pausing", "denying"])
def test_many_files_do_not_each_wait_for_a_bad_mirror(pair, tmp_path, caplog, fault, digest):
    files = {f"{number}.bin": blob(KiB, number) for number in range(400)}
    manifest = serve(pair, files, digest=digest)
    FAULTS[fault](pair[0])
    folder = download_all(manifest, tmp_path, failover=0.1, read=1 if fault == "silent" else 30)
    assert read_tree(folder) == files
    assert len(pair[0].requests) < 100
    assert len(warnings(caplog)) <= 2


@kinds(digest=True)
@pytest.mark.parametrize("lie", ["other bytes", "shorter"])
@split_at_once
def test_a_mirror_that_lies_is_named(kind, pair, tmp_path, caplog, lie):
    manifest = kind.serve(*pair)
    pair[0].put(NAME, kind.other_content[: -1 if lie == "shorter" else None])
    assert download(manifest, tmp_path) == kind.content
    assert pair[0].url in warnings(caplog)[-1]
    assert sum(server.bytes_sent for server in pair) < 3.1 * len(kind.content)


def test_of_three_mirrors_only_the_liar_is_blamed(pair, server, tmp_path, caplog):
    manifest = serve([*pair, server], {NAME: BIG})
    server.put(NAME, BIG[::-1])
    server.bend(rate=64 * MiB)
    assert download(manifest, tmp_path) == BIG
    last = warnings(caplog)[-1]
    assert last == f"{server.url}/{NAME} sent wrong bytes, which another mirror has made good"


@either
@pytest.mark.parametrize("rate", [None, 100 * KiB], ids=["fast", "slow"])
@split_at_once
def test_a_mirror_that_ignores_ranges_holds_nothing_up(pair, tmp_path, bad, rate):
    manifest = serve(pair, {NAME: BIG})
    pair[bad].bend(ignore_range, rate=rate)
    assert download(manifest, tmp_path) == BIG
    assert sum(server.bytes_sent for server in pair) < 1.3 * len(BIG)
    assert rate is None or pair[bad].bytes_sent < 500 * KiB


def test_of_mirrors_that_all_ignore_ranges_one_is_read(pair, tmp_path):
    for server in pair:
        server.bend(ignore_range)
    assert download(serve(pair, {NAME: BIG}), tmp_path) == BIG
    assert sum(server.bytes_sent for server in pair) < 1.3 * len(BIG)


@kinds(large=False, size=True)
@either
def test_a_dead_mirror_does_not_shorten_the_wait_for_a_live_one(kind, pair, tmp_path, bad):
    manifest = kind.serve(*pair)
    pair[bad].stop()
    pair[1 - bad].refuse(503, times=12)
    assert download(manifest, tmp_path, first_reply=0.05) == kind.content


@kinds(large=False, size=True)
@either
def test_a_pause_is_waited_out_if_the_other_mirror_is_no_use(kind, pair, tmp_path, bad):
    manifest = kind.serve(*pair)
    pair[bad].refuse(500)
    pair[1 - bad].refuse(429, {"Retry-After": 0.5}, times=1)
    assert download(manifest, tmp_path, retry=brisk(timeout=0.1)) == kind.content


@either
def test_a_long_pause_is_not_waited_out_if_the_other_mirror_recovers(pair, tmp_path, bad):
    manifest = serve(pair, {NAME: b"content"})
    pair[bad].refuse(429, {"Retry-After": 300})
    pair[1 - bad].refuse(500, times=3)
    assert download(manifest, tmp_path) == b"content"


@split_at_once
def test_without_a_digest_a_look_at_a_mirror_loses_nothing(pair, tmp_path):
    manifest = serve(pair, {NAME: BIG}, digest=False)
    pair[0].refuse(500, when=lambda request: len(pair[0].requests) > 1, times=3)
    pair[1].refuse(404)
    options = {"connections": 1, "retry": Retry(attempts=2, backoff=BRISK)}
    assert download(manifest, tmp_path, **options) == BIG
    assert (pair[0].bytes_sent, len(pair[1].requests)) == (len(BIG), 1)


@split_at_once
def test_what_a_left_mirror_gave_is_not_left_behind(pair, tmp_path):
    manifest = serve(pair, {NAME: BIG}, digest=False)
    pair[0].refuse(500, when=lambda request: request.range[0] > 0)
    assert download(manifest, tmp_path, retry=Retry(attempts=2, backoff=BRISK)) == BIG
    assert sum(p.stat().st_size for p in tmp_path.rglob("*") if p.is_file()) < len(BIG) + KiB


@kinds(large=False, size=True)
@pytest.mark.parametrize(
    ("statuses", "error"),
    [
        ((404, 404), NotFoundError),
        ((404, 403), AccessDeniedError),
        ((403, 404), AccessDeniedError),
        ((500, 404), UnavailableError),
        ((404, 500), UnavailableError),
    ],
)
def test_if_all_fail_the_most_telling_error_is_raised(kind, pair, tmp_path, statuses, error):
    manifest = kind.serve(*pair)
    for server, status in zip(pair, statuses, strict=True):
        server.refuse(status)
    with pytest.raises(error, match=f"HTTP {max(statuses, key=lambda status: status != 404)}"):
        download(manifest, tmp_path, retry=Retry(attempts=2, backoff=BRISK))
