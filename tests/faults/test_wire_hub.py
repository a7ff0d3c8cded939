"""Signed URLs, rate limits, listings and refusals, from the call to the files."""

import logging
import time
from email.utils import formatdate

import pytest

from aioresilient import Client, Retry
from aioresilient._model import limits
from aioresilient.errors import (
    AccessDeniedError,
    ManifestError,
    NotFoundError,
    UnavailableError,
)
from tests.support.data import KiB, MiB, blob, read_tree
from tests.support.kinds import NAME, brisk, download, download_all
from tests.support.waiting import wait_until

FILES = {"config.json": b"{}", "small.bin": blob(KiB), "medium.bin": blob(MiB)}
FILES[NAME] = blob(12 * MiB)
NEVER_AGAIN = Retry(attempts=1)


@pytest.fixture
def repo(hub):
    return hub.add("org/model", FILES)


def resolves(hub):
    return hub.matching(lambda request: "/resolve/" in request.path and NAME in request.path)


def test_a_url_is_signed_once_and_for_no_range(hub, repo, tmp_path):
    assert read_tree(download_all("org/model", tmp_path, retry=NEVER_AGAIN)) == FILES
    assert [request.range for request in resolves(hub)] == [None]
    assert {request.status for request in hub.cdn.requests} == {200, 206}


def test_an_expired_url_is_refreshed_once_for_all_workers(hub, repo, tmp_path):
    hub.cdn.bend(lambda request, reply: hub.cdn.expire(), when=NAME, times=1)
    assert download("org/model", tmp_path, include=NAME, retry=NEVER_AGAIN) == FILES[NAME]
    assert len(resolves(hub)) == 2


def test_urls_that_keep_expiring_are_refreshed_as_long_as_each_serves(hub, repo, tmp_path):
    hub.cdn.bend(lambda request, reply: reply.status == 206 and hub.cdn.expire(), cut_after=MiB)
    assert download("org/model", tmp_path, include=NAME, connections=1) == FILES[NAME]


@pytest.mark.parametrize("path", ["small.bin", NAME])
def test_a_url_that_expires_before_its_first_use_is_signed_again(hub, repo, tmp_path, path):
    hub.bend(lambda request, reply: hub.cdn.expire(), when="/resolve/", times=1)
    assert read_tree(download_all("org/model", tmp_path, include=path)) == {path: FILES[path]}


@pytest.mark.parametrize("path", ["small.bin", NAME])
def test_a_fresh_url_that_is_refused_too_ends_it(hub, repo, tmp_path, path):
    hub.cdn.lifetime = -10
    with pytest.raises(AccessDeniedError, match=f"^{hub.cdn.url} refuses even a fresh link"):
        download_all("org/model", tmp_path, include=path)
    assert len(hub.cdn.requests) <= 4  # The last is without Range.


@pytest.mark.parametrize("status", [403, 405, 500, 501])
def test_a_hub_without_head_serves_all_the_same(hub, repo, tmp_path, status):
    hub.refuse(status, when=lambda request: request.method == "HEAD")
    assert read_tree(download_all("org/model", tmp_path)) == FILES


def in_a_second():
    now = time.time()
    return {"Date": formatdate(now, usegmt=True), "Retry-After": formatdate(now + 1, usegmt=True)}


@pytest.mark.parametrize(
    ("headers", "when"),
    [
        ({"Retry-After": 1}, "/resolve/"),
        ({"RateLimit": '"api";r=0;t=1'}, "/tree/"),
        (in_a_second(), "/resolve/"),
    ],
    ids=["seconds", "ratelimit", "date"],
)
def test_a_rate_limit_pauses_the_whole_host_and_is_told(hub, tmp_path, caplog, headers, when):
    files = {f"{number}.txt": b"%d" % number for number in range(20)}
    hub.add("org/model", files)
    hub.refuse(429, headers, when=when, times=1)
    seen = []
    options = {"connections": 1, "retry": brisk(timeout=0.3), "progress": seen.append}
    assert read_tree(download_all("org/model", tmp_path, **options)) == files
    [refused] = hub.matching(lambda request: request.status == 429)
    assert min(r.time - refused.time for r in hub.requests if r.time > refused.time) > 0.99
    told = [record.message for record in caplog.records if record.levelno >= logging.WARNING]
    assert told == [f"{hub.url} asks for a pause of 1 s"]
    assert f"waiting out a rate limit of {hub.url}" in {progress.waiting for progress in seen}


@pytest.mark.parametrize("when", ["/revision/", "/resolve/"])
def test_a_window_of_five_minutes_is_waited_for(hub, repo, tmp_path, when):
    hub.refuse(429, {"RateLimit": '"resolvers";r=0;t=300'}, when=when)
    with Client(retry=brisk(timeout=0.05)) as client:
        job = client.start_prefetch("org/model", tmp_path)
        wait_until(lambda: job.progress.waiting)
        time.sleep(0.3)
        assert not job.done()
        assert len(hub.matching(when)) <= len(FILES)


@pytest.mark.parametrize("when", ["/revision/", "/resolve/"])
def test_a_pause_past_ten_minutes_is_an_error_at_once(hub, repo, tmp_path, when):
    hub.refuse(429, {"Retry-After": 3600}, when=when)
    with pytest.raises(UnavailableError, match="429; it asks for a wait of 3,600 s, so run again"):
        download_all("org/model", tmp_path)


@pytest.mark.parametrize("when", ["/revision/", "/tree/", "/resolve/", "/resolve-cache/"])
@pytest.mark.parametrize("fault", [{"drop": True}, {"delay": 600}, {"cut_after": 1}], ids=str)
def test_every_step_is_retried(hub, repo, tmp_path, monkeypatch, when, fault):
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "0.1")
    hub.page_size = 2
    bend = hub.bend(**fault, when=when, times=1)
    assert read_tree(download_all("org/model", tmp_path, read=0.2)) == FILES
    assert bend.hits == 1


def test_paging_stays_on_a_mirror_whose_links_name_its_upstream(hub, repo, server, tmp_path):
    def name_upstream(request, reply):
        if "Link" in reply.headers:
            reply.headers["Link"] = reply.headers["Link"].replace(hub.url, server.url)

    hub.page_size, hub.mirror = 1, True
    hub.bend(name_upstream)
    assert read_tree(download_all("org/model", tmp_path)) == FILES
    assert server.requests == []


def test_a_listing_whose_last_page_fails_is_not_taken_as_short(hub, repo, tmp_path):
    hub.page_size = 3
    hub.refuse(500, when=lambda request: "cursor" in request.query)
    with pytest.raises(UnavailableError):
        download_all("org/model", tmp_path, retry=NEVER_AGAIN)
    assert list(tmp_path.iterdir()) == []


def test_a_listing_that_is_cut_unnoticed_is_asked_for_again(hub, repo, tmp_path):
    hub.bend(framing="close", cut_after=100, when="/tree/", times=1)
    assert read_tree(download_all("org/model", tmp_path)) == FILES


@pytest.mark.parametrize(
    ("source", "token", "error", "words"),
    [
        ("org/model", "hf_wrong", AccessDeniedError, "refuses the token as invalid; set HF_TOKEN"),
        ("org/gated", None, AccessDeniedError, "org/gated is gated; ask for access at http"),
        ("org/absent", None, NotFoundError, "org/absent does not exist on .*; check the name"),
        ("hf://org/model@v9", None, NotFoundError, "has no revision 'v9'; check the branch"),
        ("org/spent", None, AccessDeniedError, "allowance on .* is spent; wait for it to renew"),
    ],
)
@pytest.mark.parametrize("mirror", [False, True])
def test_a_refusal_says_what_to_do_at_once(hub, tmp_path, mirror, source, token, error, words):
    for name in ("model", "gated", "spent"):
        hub.add(f"org/{name}", FILES, gated=name == "gated")
    hub.mirror, hub.allowance_spent = mirror, source == "org/spent"
    with pytest.raises(error, match=words) as caught:
        download_all(source, tmp_path, token=token)
    assert ". " not in str(caught.value)
    asked = [(request.method, request.target) for request in hub.requests]
    assert len(asked) == len(set(asked))


@pytest.mark.parametrize("when", ["/revision/", "/tree/"])
def test_a_login_page_in_place_of_json_is_named(hub, repo, tmp_path, when):
    hub.refuse(200, {"Content-Type": "text/html"}, b"<title>Hotel Wi-Fi</title>", when=when)
    with pytest.raises(ManifestError, match=f"^{hub.url}.*{when}.*text/html.*Hotel Wi-Fi.*log in"):
        download_all("org/model", tmp_path)


def test_an_endless_reply_of_the_api_is_refused_at_its_limit(hub, repo, tmp_path):
    hub.bend(endless=True, when="/tree/")
    with pytest.raises(ManifestError, match="larger than the limit of 32 MiB"):
        download_all("org/model", tmp_path)
    assert hub.bytes_sent < 1.5 * limits.MAX_JSON_BYTES


def test_json_that_is_nested_too_deep_is_refused(hub, repo, tmp_path):
    hub.refuse(200, body=b"[" * MiB + b"]" * MiB, when="/tree/")
    with pytest.raises(ManifestError, match="64"):
        download_all("org/model", tmp_path)


def test_a_listing_that_never_ends_is_refused(hub, repo, tmp_path, monkeypatch):
    def one_more_page(request, reply):
        link = f'<{hub.url}{request.path}?cursor={len(hub.requests)}>; rel="next"'
        reply.replace(200, {"Link": link}, b"[]")

    monkeypatch.setattr("aioresilient._sources.hub.MAX_PAGES", 50)
    hub.bend(one_more_page, when="/tree/")
    with pytest.raises(ManifestError, match="past 50 pages"):
        download_all("org/model", tmp_path)
