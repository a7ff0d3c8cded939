"""Credentials, regions, endpoints and authorities as the AWS CLI finds them, all on loopback."""

import json
import os
import re
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from aioresilient import Backoff, Client, retry
from aioresilient.errors import AccessDeniedError, ManifestError
from tests.support.environment import dead_url
from tests.support.processes import run_python

pytestmark = pytest.mark.one_loop

DEAD = dead_url().removeprefix("http://")
KEYS = "aws_access_key_id = profile-id\naws_secret_access_key = x\n"


@pytest.fixture
def config(server, monkeypatch):
    """The AWS config file. The environment has no keys, and `server` stands in for S3."""
    server.put("/bucket/key", b"content")
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    (path := Path(os.environ["AWS_CONFIG_FILE"])).parent.mkdir()
    return path


@pytest.fixture
def download(tmp_path):
    async def download(**options):
        policy = retry(attempts=4, backoff=Backoff(initial=0))
        async with Client(retry=policy, **options) as client:
            return (await client.fetch("s3://bucket/key", tmp_path / "key")).read_bytes()

    return download


def signer_of(request):
    """The key's id and the region."""
    found = re.search(r"Credential=([^/]+)/\d+/([^/]+)", request.headers.get("Authorization", ""))
    return found and found.groups()


def temporary_keys(name, minutes):
    expiry = (datetime.now(UTC) + timedelta(minutes=minutes)).strftime("%Y-%m-%dT%H:%M:%SZ")
    keys = {"AccessKeyId": name, "SecretAccessKey": "x", "Token": "t", "Expiration": expiry}
    return json.dumps({"Code": "Success", **keys}).encode()


async def test_a_default_profile_in_the_config_file_alone_is_used(config, server, download):
    config.write_text(f"[default]\nregion = eu-west-2\n{KEYS}", newline="\r\n")
    assert await download() == b"content"
    assert set(map(signer_of, server.requests)) == {("profile-id", "eu-west-2")}


@pytest.mark.parametrize(
    "setting", ["endpoint_url = {}/", "services = mine\n[services mine]\ns3 =\n  endpoint_url = {}"]
)
@pytest.mark.parametrize("key", [None, "environment-id"])
async def test_a_profiles_endpoint_is_used(config, server, download, monkeypatch, setting, key):
    config.write_text(f"[profile team]\n{KEYS}{setting.format(server.url)}\n")
    monkeypatch.setenv("AWS_PROFILE", "team")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("HTTPS_PROXY", dead_url())  # A request to AWS itself would end there.
    if key:
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", key)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "x")
    assert await download() == b"content"
    assert signer_of(server.requests[0])[0] == (key or "profile-id")


@pytest.mark.parametrize(
    ("host", "target"),
    [("s3.test", "http://bucket.s3.test/key"), (DEAD, f"http://{DEAD}/bucket/key")],
    ids=["name", "address"],
)
async def test_a_profiles_addressing_style_is_used(
    config, server, download, monkeypatch, host, target
):
    config.write_text(f"[default]\n{KEYS}s3 =\n  addressing_style = virtual\n")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{host}")
    monkeypatch.setenv("HTTP_PROXY", server.url)
    server.refuse(403)
    with pytest.raises(AccessDeniedError):
        await download()
    assert server.requests[0].target == target


async def test_a_buckets_own_keys_shut_the_profile_out(config, server, download):
    config.write_text(f"[default]\nregion = eu-west-2\n{KEYS}")
    await download(buckets={"s3://bucket": {"access_key_id": "own", "secret_access_key": "x"}})
    assert signer_of(server.requests[0]) == ("own", "us-east-1")


async def test_a_secret_that_came_from_a_file_may_end_in_a_line_break(
    config, server, download, monkeypatch
):
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "REGION"):
        monkeypatch.setenv(f"AWS_{name}", "mine\n")
    assert await download() == b"content"
    assert signer_of(server.requests[0]) == ("mine", "mine")


async def test_an_endpoint_without_a_scheme_is_named(download, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", DEAD)
    with pytest.raises(ManifestError, match="AWS_ENDPOINT_URL"):
        await download()


async def test_a_credential_process_is_run(config, server, download, tmp_path):
    keys = {"Version": 1, "AccessKeyId": "process-id", "SecretAccessKey": "x"}
    (tmp_path / "keys.json").write_text(json.dumps(keys))
    config.write_text(f"[default]\ncredential_process = cat {tmp_path}/keys.json\n")
    await download()
    assert signer_of(server.requests[0])[0] == "process-id"


def test_keys_that_come_while_the_program_exits_do_not_crash_it(config, tmp_path):
    done = run_python(
        """
        import sys, threading, time, aioresilient, botocore.session
        asked, answer = threading.Event(), threading.Lock()
        botocore.session.Session.get_credentials = lambda _: (asked.set(), answer.acquire())

        class Finalizer:
            def __del__(self, answer=answer, sleep=time.sleep):
                answer.release()
                sleep(0.2)

        answer.acquire()
        sys.stdin = Finalizer()  # It is dropped once the interpreter has shut other threads out.
        aioresilient.start_prefetch("s3://bucket/key", sys.argv[1])
        asked.wait()
        """,
        tmp_path,
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("text", "profile", "words"),
    [
        ("", "teem", r"profile \(teem\) could not be found"),
        ("[default\n", None, "Unable to parse config file"),
        ("[default]\ncredential_process = false\n", None, "custom-process"),
        ("", None, "no credentials were found; run `aws configure`"),
    ],
)
async def test_a_profile_that_cannot_be_used_is_named(
    config, server, download, monkeypatch, text, profile, words
):
    config.write_text(text)
    if profile:
        monkeypatch.setenv("AWS_PROFILE", profile)
    with pytest.raises(AccessDeniedError, match=words):
        await download()
    assert not server.requests


async def test_a_profile_without_botocore_says_what_to_install(config, download, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "team")
    monkeypatch.setitem(sys.modules, "botocore.session", None)
    with pytest.raises(AccessDeniedError, match=r"AWS_PROFILE needs .*aioresilient\[s3\]"):
        await download()


@pytest.mark.parametrize("drops", [1, 3])
async def test_keys_from_a_container_service_are_renewed_before_they_expire(
    config, server, make_server, download, monkeypatch, drops
):
    monkeypatch.setattr("botocore.utils.ContainerMetadataFetcher.SLEEP_TIME", 0)
    monkeypatch.setattr("aioresilient._sources.bucket_store._KEYS_LIFETIME", timedelta(0))
    service = make_server()
    url = service.put("/keys", temporary_keys("first", 5))
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", url)
    service.bend(drop=True, times=drops)
    server.bend(lambda *_: service.put("/keys", temporary_keys("second", 60)), times=1)
    assert await download() == b"content"
    assert [signer_of(server.requests[index])[0] for index in (0, -1)] == ["first", "second"]


@pytest.mark.parametrize("variable", ["AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_METADATA_ENDPOINT"])
async def test_one_dropped_connection_to_the_instance_service_is_survived(
    config, server, make_server, download, monkeypatch, variable
):
    service, path = make_server(), "/latest/meta-data/iam/security-credentials/"
    service.put(path, b"role")
    service.put(f"{path}role", temporary_keys("instance", 60))
    service.bend(drop=True, when="/role", times=1)
    monkeypatch.delenv("AWS_METADATA_ENDPOINT")
    monkeypatch.setenv(variable, service.url)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "false")
    assert await download() == b"content"
    assert signer_of(server.requests[0])[0] == "instance"


@pytest.mark.parametrize("status", [301, 400])
async def test_a_bucket_in_another_region_is_followed(config, server, download, status):
    config.write_text(f"[default]\n{KEYS}")
    elsewhere = {"x-amz-bucket-region": "ap-south-1"}
    server.refuse(status, elsewhere, when=lambda request: signer_of(request)[1] != "ap-south-1")
    assert await download() == b"content"
    assert signer_of(server.requests[-1]) == ("profile-id", "ap-south-1")


async def test_a_region_that_cannot_be_found_is_asked_for(config, server, download):
    config.write_text(f"[default]\n{KEYS}")
    server.refuse(301)
    with pytest.raises(AccessDeniedError, match="in another region; set AWS_REGION"):
        await download()


@pytest.mark.parametrize(
    "where", ["AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "profile", None]
)
async def test_a_private_authority_is_trusted_where_it_is_named(
    config, make_server, download, monkeypatch, ca_file, where
):
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    (server := make_server(tls=True)).put("/bucket/key", b"content")
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    config.write_text(f"[default]\n{KEYS}" + f"ca_bundle = {ca_file}\n" * (where == "profile"))
    if where is None:
        with pytest.raises(AccessDeniedError, match=f"{server.url} is not trusted.*AWS_CA_BUNDLE"):
            await download()
        return
    if where != "profile":
        monkeypatch.setenv(where, str(ca_file))
    assert await download() == b"content"
