"""No word names two classes."""

import re
from collections import Counter
from pathlib import Path

import aioresilient


def test_no_two_classes_have_one_name():
    sources = [path.read_text() for path in Path(aioresilient.__file__).parent.rglob("*.py")]
    names = Counter(re.findall(r"^class _?(\w+)", "\n".join(sources), re.MULTILINE))
    assert names["Engine"] == 1
    assert [name for name, count in names.items() if count > 1] == []
