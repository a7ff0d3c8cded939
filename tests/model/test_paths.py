import itertools
import posixpath

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aioresilient._model import paths
from aioresilient._model.paths import check_path, check_paths, path_fault, printable, quoted
from aioresilient.errors import ManifestError

parts = st.sampled_from(["a", "b", "a", "b", "", ".", "..", "\0", ".aioresilient", "é" * 128])
some_paths = st.lists(parts, min_size=1, max_size=3).map("/".join)


@pytest.mark.parametrize(
    "path", ["a b/c#d?e%20", "模型/é", ".gitattributes", "a..b/...", "a\\b", "-rf", "x" * 255]
)
def test_any_legal_name_passes(path):
    assert path_fault(path) is None


@pytest.mark.parametrize(
    ("path", "complaint"),
    [
        ("", "empty"),
        ("/etc/a", "relative"),
        ("a/../b", "'..'"),
        ("a/./b", "'.'"),
        ("a//b", "doubled"),
        ("a/", "trailing"),
        ("a\0", "NUL"),
        ("a\udc80", "UTF-8"),
        ("a/.AioResilient/b", "reserved"),
        ("é" * 128, "255 bytes"),
        ("a/" * 128 + "a", "128 levels"),
        (("x" * 200 + "/") * 21 + "a", "4095 bytes"),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_an_unsafe_path_is_refused_with_the_cause(path, complaint):
    for check in (check_path, lambda path: check_paths(["a/z", path])):
        with pytest.raises(ManifestError, match=complaint):
            check(path)


@given(some_paths | st.text("a./\\~ "))
def test_a_path_that_passes_stays_below_its_folder_and_has_one_spelling(path):
    if path_fault(path) is None:
        assert posixpath.normpath(posixpath.join("/folder", path)) == f"/folder/{path}"


@settings(max_examples=300)
@given(st.lists(some_paths | st.sampled_from(["a", "a/a", "a/b", "a/b/a", "b/a"]), max_size=4))
def test_a_listing_passes_if_and_only_if_its_files_can_all_exist(listing):
    clash = any(f"{a}/".startswith(f"{b}/") for a, b in itertools.permutations(listing, 2))
    if clash or any(map(path_fault, listing)):
        with pytest.raises(ManifestError):
            check_paths(listing)
    else:
        check_paths(listing)


def test_an_endless_listing_is_refused(monkeypatch):
    monkeypatch.setattr(paths, "MAX_FILES", 1000)
    with pytest.raises(ManifestError, match="more than 1,000 files"):
        check_paths(map(str, itertools.count()))


def test_a_name_cannot_steer_a_terminal_or_flood_it():
    assert printable("é 模\x1b[2J\n\x9b\u202e\udc80") == r"é 模\x1b[2J\n\x9b\u202e\udc80"
    assert quoted("x" * 1000, 3) == "'xxx...'"
