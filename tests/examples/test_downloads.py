import json
from pathlib import Path

import pytest

from tests.support.data import read_tree, sha256
from tests.support.models import MODEL, WEIGHTS
from tests.support.processes import Child

EXAMPLES = Path(__file__).parents[2] / "examples"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def run(example, *arguments):
    with Child([EXAMPLES / example, *arguments]) as child:
        stdout, stderr = child.communicate(timeout=170)
    assert child.returncode == 0, stderr
    return Path(stdout.strip()), stderr


def test_prefetch_names_each_file_and_prints_the_snapshot(hub):
    hub.add(MINILM, MODEL | {"pytorch_model.bin": b"the same again"})
    folder, files = run("prefetch.py")
    assert read_tree(folder) == MODEL
    assert len(files.splitlines()) == len(MODEL)


def test_a_model_goes_through_a_lock_file_and_two_mirrors(hub, s3, tmp_path):
    hub.add("org/model", MODEL)
    node, _ = run("lock_and_mirror.py", "org/model", f"{s3.url}/bert", tmp_path)
    assert read_tree(node) == read_tree(tmp_path / "shared") == MODEL
    assert s3.keys() == sorted(f"bert/{path}" for path in MODEL)
    assert hub.file_bytes() <= 1.05 * sum(map(len, MODEL.values()))


@pytest.mark.real_hub
def test_a_real_model_goes_through_a_lock_file_and_two_mirrors(s3, tmp_path):
    node, _ = run("lock_and_mirror.py", MINILM, f"{s3.url}/minilm", tmp_path)
    locked = {f["path"]: f for f in json.loads((tmp_path / "model.lock.json").read_text())["files"]}
    files = read_tree(node)
    assert files.keys() == locked.keys()
    assert sha256(files[WEIGHTS]) == locked[WEIGHTS]["sha256"]
    assert s3.get(f"minilm/{WEIGHTS}") == files[WEIGHTS]
