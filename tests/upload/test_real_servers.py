"""Uploads to servers that others wrote, read back by other tools."""

import shutil
import subprocess

import pytest

from aioresilient._engine.sinks.bucket.s3_client import S3Client
from aioresilient._engine.sinks.bucket.s3_upload import S3Upload
from aioresilient.errors import AccessDeniedError, IntegrityError
from tests.support.data import MiB
from tests.support.uploads import FILES, LARGE, get, put, write_files


def test_s5cmd_reads_back_what_went_to_seaweedfs(seaweedfs, folder, tmp_path):
    if shutil.which("s5cmd") is None:
        pytest.skip("s5cmd is not installed")
    url = f"{seaweedfs.url}/p q+/"
    put(folder, url)
    command = ["s5cmd", "--endpoint-url", seaweedfs.endpoint, "cp", f"{url}*", f"{tmp_path}/back/"]
    subprocess.run(command, check=True, capture_output=True)
    assert {path: (tmp_path / "back" / path).read_bytes() for path in FILES} == FILES == get(url)


def test_seaweedfs_checks_our_signature(seaweedfs, folder, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another")
    with pytest.raises(AccessDeniedError, match="SignatureDoesNotMatch"):
        put(folder, seaweedfs.url)


def test_a_name_that_seaweedfs_changes_is_not_blamed_on_another_upload(seaweedfs, tmp_path):
    with pytest.raises(IntegrityError, match=r"does not list 'a\\b'.*rename"):
        put(write_files(tmp_path, {"a\\b": b"x"}), seaweedfs.url)


@pytest.mark.parametrize("server", ["seaweedfs", "s3"])
def test_an_interrupted_upload_resumes(server, request, folder, monkeypatch):
    async def fail(upload):
        raise AccessDeniedError("interrupted")

    async def record(client, method, key, *arguments, payload=None, **options):
        sizes.append(payload.size if payload else 0)
        return await send(client, method, key, *arguments, payload=payload, **options)

    bucket, send, sizes = request.getfixturevalue(server), S3Client.request, []
    with monkeypatch.context() as patch:
        patch.setattr(S3Upload, "complete", fail)
        with pytest.raises(AccessDeniedError, match="interrupted"):
            put(folder, bucket.url)
    monkeypatch.setattr(S3Client, "request", record)
    put(folder, bucket.url)
    assert 0 < sum(sizes) < MiB
    assert bucket.get(LARGE) == FILES[LARGE]
    assert not bucket.client.list_multipart_uploads(Bucket=bucket.name).get("Uploads")
    assert get(bucket.url) == FILES
