import json
import pickle
from pathlib import Path

from aioresilient import Manifest, Progress


def test_a_manifest_and_a_progress_from_the_first_release_load():
    manifest, progress = pickle.loads((Path(__file__).parent / "samples/v1.pickle").read_bytes())
    entry = {"path": "a", "urls": ["https://example.com/a"], "size": 1, "sha256": "ab" * 32}
    assert manifest == Manifest.from_json(json.dumps({"name": "m", "files": [entry]}))
    assert isinstance(progress, Progress)
    assert (progress.bytes_done, progress.retries, progress.active[0].bytes_total) == (1, 2, 3)
    assert progress == pickle.loads(pickle.dumps(progress))
