"""A real S3 server (moto's) on loopback, and the `s3` fixture: a fresh bucket on it."""

import atexit
import functools
import os
import subprocess
import sys
import uuid

import pytest

# The server leaves when its standard input closes, so it cannot outlive a killed test run.
_SERVE = """
import os, sys
from moto.server import ThreadedMotoServer
server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
sys.stdin.read()
os._exit(0)
"""
KEY_ID, SECRET, REGION = "dummy-key-id", "dummy-secret", "us-east-1"


@functools.cache
def s3_endpoint():
    """Start the server on first use; it serves the rest of the session."""
    process = subprocess.Popen(
        [sys.executable, "-c", _SERVE],
        env={**os.environ, "MOTO_SERVICE": "s3", "AWS_EC2_METADATA_DISABLED": "true"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    atexit.register(_stop, process)
    port = process.stdout.readline()
    assert port, "moto's server did not start; install moto[server]"
    return f"http://127.0.0.1:{int(port)}"


def _stop(process):
    with process:
        process.kill()


@functools.cache
def _client(endpoint):
    import boto3
    from botocore.config import Config

    return boto3.client(
        "s3",
        endpoint_url=endpoint,
        aws_access_key_id=KEY_ID,
        aws_secret_access_key=SECRET,
        region_name=REGION,
        config=Config(proxies={}, s3={"addressing_style": "path"}),
    )


def s3_environment(endpoint):
    """Variables that keep obstore and boto3 away from AWS and its metadata address."""
    return {
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": REGION,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_METADATA_ENDPOINT": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
    }


class Bucket:
    """A new, empty bucket. It is filled through boto3, so that obstore is only ever under test."""

    def __init__(self, endpoint):
        self.endpoint = endpoint
        self.name = f"bucket-{uuid.uuid4().hex[:12]}"
        self.url = f"s3://{self.name}"
        self.config = {
            "endpoint": endpoint,
            "access_key_id": KEY_ID,
            "secret_access_key": SECRET,
            "region": REGION,
            "metadata_endpoint": endpoint,
            "client_options": {"allow_http": True},
        }
        """Keyword options for obstore's `S3Store`."""
        self.client = _client(endpoint)
        self.client.create_bucket(Bucket=self.name)

    def put(self, key, data):
        """Store an object and return its URL."""
        self.client.put_object(Bucket=self.name, Key=key, Body=data)
        return f"{self.url}/{key}"

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def delete(self, key):
        self.client.delete_object(Bucket=self.name, Key=key)

    def keys(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return [item["Key"] for page in pages for item in page.get("Contents", ())]


@pytest.fixture
def s3(monkeypatch):
    """A fresh bucket, with the environment pointing at its server and at nothing else."""
    for name, value in s3_environment(s3_endpoint()).items():
        monkeypatch.setenv(name, value)
    return Bucket(s3_endpoint())
