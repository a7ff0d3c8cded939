"""A shaped Hub, CDN and file server on loopback, in a process of its own."""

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

    def __init__(self, dataset, shape=None):
        self._process = subprocess.Popen(
            [sys.executable, "-m", "harness.shaped_server"],
            cwd=Path(__file__).parents[1],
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
