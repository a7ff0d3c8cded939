import json
import os

import pytest

from aioresilient import sync
from aioresilient._store import records as records_module
from aioresilient._store.layout import ContentId
from aioresilient._store.records import Records

NAMES = ["a", 'quo"te', "back\\slash", "new\nline", "é", 'x[1, "a", ']


@pytest.mark.parametrize("lookups", [1, 40], ids=["searched", "indexed"])
def test_the_last_line_for_a_path_counts(tmp_path, lookups):
    status, reader = os.stat(__file__), Records(str(tmp_path))
    for version in "12":
        for name in NAMES:
            Records(str(tmp_path)).add(name, status, ContentId(name, version))
    for name in NAMES * lookups:
        assert reader.of(name, status).content == ContentId(name, "2")
    assert reader.of("later", status) is None
    late = Records(str(tmp_path))
    late.add("later", status, ContentId("later"))
    assert reader.of("later", status).recent
    assert (late.of("a", status).recent, late.of("later", status).recent) == (False, True)


def test_superseded_lines_are_dropped_across_calls(tmp_path):
    status = os.stat(__file__)
    for version in range(3000):
        records = Records(str(tmp_path))
        records.add("a" * 100, status, ContentId("identity", str(version)))
        records.compact()
    assert os.path.getsize(records.path) < 70_000
    assert records.of("a" * 100, status).content.version == "2999"


def test_one_file_parses_no_other_files_record(server, tmp_path, monkeypatch):
    (tmp_path / ".aioresilient").mkdir()
    lines = (json.dumps([1, f"{n}.jpg", 1, 1, "place:0", "v"]) + "\n" for n in range(20_000))
    (tmp_path / ".aioresilient/records").write_text("".join(lines))
    parsed, parse = [], records_module.Records._parse
    monkeypatch.setattr(Records, "_parse", lambda *args: parsed.append(args) or parse(*args))
    url = server.put("/new.bin", b"new")
    inode = sync.fetch(url, tmp_path).stat().st_ino
    assert sync.fetch(url, tmp_path).stat().st_ino == inode
    assert 0 < len(parsed) < 20
