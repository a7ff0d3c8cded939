"""A shaped Hub, CDN and file server on loopback, in a process of its own."""

import os
import pickle
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

from harness.routes import COMMIT, REPO
from harness.shape import Shape


class Origin:
    """Serves a dataset as the repository `org/model`, and as plain files under `/files/`."""

    ca_file = None
    _module = "harness.shaped_server"

    def __init__(self, dataset, shape=None):
        self._process = subprocess.Popen(
            [sys.executable, "-m", self._module],
            cwd=Path(__file__).parents[1],
            env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])},  # For tests.support.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.url = self._ask(pickle.dumps((dataset, shape or Shape())))

    def resolve_url(self, path):
        return f"{self.url}/{REPO}/resolve/{COMMIT}/{quote(path)}"

    def file_url(self, path):
        return f"{self.url}/files/{quote(path)}"

    def take_traffic(self):
        """The `Traffic` since the last call. The count towards a slow connection starts anew."""
        return self._ask(b"?")

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        with self._process:
            self._process.terminate()

    def _ask(self, message):
        self._process.stdin.write(message)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)


class XetOrigin(Origin):
    """The same with a Xet service. A dataset's earlier version is at `EARLIER_COMMIT`."""

    _module = "harness.xet_server"


class S3Origin(Origin):
    """A shaped S3. It serves a dataset under `SOURCE`, and takes uploads to any other bucket.

    Uploads are counted and dropped, and `take_traffic` empties those buckets.
    """

    SOURCE = "s3://source/model"
    _module = "harness.shaped_s3"

    @property
    def settings(self):
        """Variables that point aioresilient, s5cmd, boto3 and rclone's `store:` at it alone."""
        return {
            "AWS_ACCESS_KEY_ID": "dummy-key-id",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_METADATA_ENDPOINT": self.url,
            "AWS_ENDPOINT_URL": self.url,
            "S3_ENDPOINT_URL": self.url,
            "RCLONE_CONFIG_STORE_TYPE": "s3",
            "RCLONE_CONFIG_STORE_PROVIDER": "Other",
            "RCLONE_CONFIG_STORE_ENV_AUTH": "true",
            "RCLONE_CONFIG_STORE_ENDPOINT": self.url,
        }
