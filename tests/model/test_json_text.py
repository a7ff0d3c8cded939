import sys

import pytest

from tests.support.processes import run_python

PARSE_UNDER_A_CAP = """
    import resource, sys
    from aioresilient._model.json_text import parse_json
    from aioresilient.errors import ManifestError

    data = b"[" + sys.argv[1].encode() * int(sys.argv[2]) + b"0]"
    resource.setrlimit(resource.RLIMIT_AS, (256 << 20, 256 << 20))
    try:
        parse_json(data, "the reply")
    except ManifestError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
@pytest.mark.parametrize(
    ("item", "count", "says"),
    [
        ("[],", 11_000_000, "the reply has more lists and objects than 1,000,000 files need"),
        ('"ab",', 6_000_000, "the reply does not fit in memory"),
    ],
)
def test_a_short_reply_that_would_fill_the_memory_is_refused(item, count, says):
    done = run_python(PARSE_UNDER_A_CAP, item, count)

    assert done.stdout.startswith(says), done.stderr
