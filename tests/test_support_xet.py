"""The tests' Xet server is right, since the official client can download from it."""

import subprocess
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support import ray_cluster

# hf_xet has a public endpoint and telemetry as its defaults, so it gets no way out at all.
DOWNLOAD = """
import os, sys
from tests.support import ray_cluster
from tests.support.data import MiB, blob
from tests.support.xet import XetHub

ray_cluster.raise_loopback()
with XetHub() as hub:
    del os.environ["HF_HUB_DISABLE_XET"]
    os.environ.update(
        HF_ENDPOINT=hub.url,
        HF_XET_DATA_DEFAULT_CAS_ENDPOINT=hub.xet.url,
        HF_XET_TELEMETRY_ENABLED="0",
        HF_HUB_DISABLE_TELEMETRY="1",
    )
    from huggingface_hub import hf_hub_download
    from hf_xet import XetFileInfo
    from huggingface_hub.utils._xet import get_xet_session

    hub.xet.store.xorb_size, hub.xet.versions = 2 * MiB, (int(sys.argv[1]),)
    old = blob(5 * MiB)
    new = b"header" + old[: 3 * MiB] + blob(MiB // 2, "tensor") + old[7 * MiB // 2 :]
    repo = hub.add("org/model", {"model.gguf": old})
    for commit, content in [(repo.sha, old), (repo.commit({"model.gguf": new}), new)]:
        with open(hf_hub_download("org/model", "model.gguf", revision=commit), "rb") as file:
            assert file.read() == content
    assert not hub.file_requests()
    assert sum(request.sent for request in hub.xet.matching("/xorbs/")) > 10 * MiB

    # A range that starts and ends inside chunks, as the reply to a probe does.
    file_id = hub.file_ids(repo, repo.sha)["model.gguf"]
    streams = get_xet_session().new_download_stream_group(
        endpoint=hub.xet.url, token=hub.xet.issue([file_id]), token_expiry_unix_secs=1 << 40
    )
    for start, end in [(1_234_567, 1_234_568), (2_000_003, 4_000_001)]:
        pieces = streams.download_stream(XetFileInfo(file_id, len(new)), start, end)
        assert b"".join(pieces) == new[start:end]
    assert not hub.xet.matching("telemetry")
"""


@pytest.mark.parametrize("version", [1, 2])
def test_hf_xet_downloads_files_and_ranges(version):
    release = tuple(map(int, metadata.version("huggingface_hub").split(".")[:2]))
    if find_spec("hf_xet") is None or release < (2, 8):
        pytest.skip("needs hf_xet, and a huggingface_hub that has its sessions")
    if reason := ray_cluster.why_not_isolated():
        pytest.skip(reason)
    command = ray_cluster.isolated([sys.executable, "-c", DOWNLOAD, str(version)])
    done = subprocess.run(
        command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
