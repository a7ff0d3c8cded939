"""A bucket that stalls, refuses and loses replies."""

import json
import socket
import sys

import pytest

from aioresilient import Retry
from aioresilient.errors import (
    AccessDeniedError,
    DiskError,
    IntegrityError,
    ManifestError,
    UnavailableError,
)
from tests.support.data import MiB
from tests.support.kinds import BRISK, brisk, manifest_of
from tests.support.object_store import error, is_complete, is_part
from tests.support.uploads import FILES, LARGE, get, put, write_files


def is_create(request):
    return request.target.endswith("?uploads=")


REQUESTS = {
    "list": lambda request: "list-type" in request.query,
    "create": is_create,
    "part": is_part,
    "complete": is_complete,
    "state": lambda request: ".aioresilient" in request.path,
}
FAULTS = {
    "slow down": lambda store, when: store.reject(503, "SlowDown", when=when, times=2),
    "error in a 200": lambda store, when: store.reject(200, "InternalError", when=when, times=2),
    "lost reply": lambda store, when: store.bend(drop=True, when=when, times=2),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_each_kind_of_request_survives(fault, store, folder):
    bends = [FAULTS[fault](store, when) for when in REQUESTS.values()]
    put(folder)
    assert [bend.hits for bend in bends] == [2] * len(bends)
    assert get() == FILES
    assert not store.stored_parts()


@pytest.mark.parametrize("opaque_etags", [False, True])
def test_a_lost_reply_to_complete_sends_no_part_again(opaque_etags, store, folder):
    store.opaque_etags = opaque_etags
    store.bend(cut_after=10, when=is_complete, times=1)
    put(folder)
    assert len(store.matching(is_part)) == 3
    assert get() == FILES


@pytest.mark.parametrize("where", ["body", "reply"])
def test_a_stalled_part_goes_again_on_another_connection(where, store, folder):
    store.stall_bodies(times=1) if where == "body" else store.bend(delay=90, when=is_part, times=1)
    put(folder, using={"read": 0.3})
    assert store.files("p/") == FILES


def test_a_part_that_is_far_slower_than_the_rest_is_replaced_without_a_retry(store, tmp_path):
    files = {LARGE: bytes(40 * MiB)}
    store.stall_bodies(times=1)
    put(write_files(tmp_path, files), using={"read": 90, "retry": Retry(attempts=1)})
    assert store.files("p/") == files


def test_a_refusal_that_comes_before_the_body_is_read_is_heard(store, folder):
    def refuse_early(sock, number):
        head = sock.recv(4096, socket.MSG_PEEK)
        if b"partNumber" not in head:
            return converse(sock, number)
        body = error(403, "AccessDenied").body
        sock.sendall(b"HTTP/1.1 403 Forbidden\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
        return store._stopping.wait(30)

    converse, store.converse = store.converse, refuse_early
    store.bend(headers={"Connection": "close"}, close=True)
    with pytest.raises(AccessDeniedError, match="403 AccessDenied"):
        put(folder, timeout=20)


def test_damage_on_the_way_is_refused_by_the_bucket_and_sent_again(store, folder):
    route, damaged = store.route, []

    def damage(request):
        if is_part(request) and not damaged:
            damaged.append(request)
            request.body = request.body[:-1] + bytes([request.body[-1] ^ 1])
        return route(request)

    store.route = damage
    put(folder)
    assert damaged[0].status == 400
    assert store.files("p/") == FILES


def test_an_upload_that_is_aborted_meanwhile_starts_again(store, folder):
    store.bend(lambda request, reply: store.uploads.clear(), when=is_part, times=1)
    put(folder)
    assert get() == FILES


def test_credentials_that_expire_are_fetched_again(store, folder, tmp_path, monkeypatch):
    keys, config = tmp_path / "keys.json", tmp_path / "config"

    def issue(key):
        # Renamed into place, since the credential process may be reading it for another part.
        new = keys.with_suffix(".new")
        new.write_text(json.dumps({"Version": 1, "AccessKeyId": key, "SecretAccessKey": "s"}))
        new.replace(keys)

    def has_expired(request):
        if expired := is_part(request) and "first" in request.headers["Authorization"]:
            issue("second")
        return expired

    issue("first")
    config.write_text(f"[default]\ncredential_process = cat {keys}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    refusal = store.reject(400, "ExpiredToken", when=has_expired)
    put(folder)
    assert refusal.hits
    assert store.files("p/") == FILES


def test_the_buckets_region_is_followed(store, folder):
    def elsewhere(request):
        return "eu-west-1" not in request.headers["Authorization"]

    store.reject(301, "PermanentRedirect", {"x-amz-bucket-region": "eu-west-1"}, when=elsewhere)
    put(folder)
    assert store.files("p/") == FILES


@pytest.mark.parametrize(
    ("status", "code", "kind"),
    [
        (403, "AccessDenied", AccessDeniedError),
        (400, "ExpiredToken", AccessDeniedError),
        (403, "QuotaExceeded", DiskError),
        (400, "BadDigest", IntegrityError),
        (500, "InternalError", UnavailableError),
    ],
)
def test_a_lasting_refusal_ends_the_call_and_blames_no_mirror(
    status, code, kind, store, server, caplog
):
    server.put(LARGE, FILES[LARGE]), server.put(f"b/{LARGE}", FILES[LARGE])
    bases = [server.url, f"{server.url}/b"]
    store.reject(status, code, when=is_part)
    policy = brisk(0.5) if status == 500 else Retry(attempts=9, backoff=BRISK)
    with pytest.raises(kind, match="s3://bucket/p/"):
        put(manifest_of({LARGE: FILES[LARGE]}, bases=bases, digest=False), using={"retry": policy})
    assert "mirror" not in caplog.text


def test_without_botocore_the_error_says_what_to_install(store, folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore.auth", None)
    with pytest.raises(ManifestError, match=r"aioresilient\[s3\]"):
        put(folder)
