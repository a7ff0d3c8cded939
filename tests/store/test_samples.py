"""What format 1 left on users' disks, which every later version must go on from.

Never change `samples/v1`: a new format gets a folder of its own. Its journals come from another
machine. The first 4,096 bytes of each partial file are written, and `config.json` is whole.
"""

import json
import os
import shutil
from pathlib import Path

import pytest

from aioresilient import Manifest, sync
from aioresilient._store.layout import ContentId
from aioresilient._store.records import Records
from tests.support.data import read_tree, sha256

SAMPLES = Path(__file__).parent / "samples" / "v1"
WEIGHTS = b"".join(b"%07d\n" % number for number in range(40_000))
FILES = {"model.safetensors": WEIGHTS, "config.json": b'{"layers": 2}\n'}
WRITTEN_AT = 1_700_000_000


@pytest.fixture
def samples(tmp_path):
    shutil.copytree(SAMPLES, tmp_path, dirs_exist_ok=True)
    for path in tmp_path.rglob("*"):
        os.utime(path, (WRITTEN_AT, WRITTEN_AT))
    return tmp_path


def test_a_partial_file_in_the_cache_is_resumed(samples, hub):
    hub.add("org/model", FILES)
    assert read_tree(sync.prefetch("org/model", cache_dir=samples / "cache")) == FILES
    assert hub.file_bytes("model.safetensors") == len(WEIGHTS) - 4096


def test_a_staged_folder_is_finished(samples, hub):
    hub.add("org/model", FILES)
    assert read_tree(sync.prefetch("org/model", samples / "staging" / "model")) == FILES
    assert hub.file_bytes() == len(WEIGHTS) - 4096
    assert os.listdir(samples / "staging") == ["model"]


def test_without_a_digest_a_folders_records_and_journal_are_used(samples, server, monkeypatch):
    # Such files are known by their URL, so the server stands in for that host as its proxy.
    monkeypatch.setenv("HTTP_PROXY", server.url)
    listed = []
    for name, content in FILES.items():
        url = f"http://files.invalid/{name}"
        server._files[url] = content, {"ETag": f'"{sha256(content)[:8]}"'}
        listed.append({"path": name, "url": url})
    folder = sync.prefetch(Manifest.from_json(json.dumps({"files": listed})), samples / "folder")
    assert read_tree(folder) == FILES
    assert server.bytes_sent <= len(WEIGHTS) - 4096 + 1


def test_a_record_holds_while_the_files_size_and_time_do(samples):
    path, records = samples / "folder" / "config.json", Records(f"{samples}/folder/.aioresilient")
    assert records.of("config.json", path.stat()).content.version == "09d343c3"
    os.utime(path)
    assert records.of("config.json", path.stat()) is None


@pytest.mark.parametrize("damage", [b"[1, ", b"\0" * 99, b"[2, {}]\n", b"\xff\n"])
def test_a_damaged_line_costs_no_other_record(damage, samples):
    state, status = (
        samples / "folder" / ".aioresilient",
        os.stat(samples / "folder" / "config.json"),
    )
    with open(state / "records", "ab") as file:
        file.write(damage)
    Records(str(state)).add("later", status, ContentId("identity"))
    records = Records(str(state))
    assert records.of("config.json", status)
    assert records.of("later", status)
