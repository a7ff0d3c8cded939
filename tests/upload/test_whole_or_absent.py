"""What `get` makes of a prefix that uploads and other tools have written."""

import asyncio
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from aioresilient import Client, Manifest
from aioresilient._engine.sinks.bucket import prefix
from aioresilient.errors import AccessDeniedError, IntegrityError, ManifestError
from tests.support.object_store import is_write
from tests.support.uploads import FILES, LARGE, URL, get, put, write_files
from tests.support.waiting import wait_until

OLD = {"a": b"old a", "b": b"old b", "c.json": b"old c"}
NEW = {"a": b"new a", "b": b"new b"}
MANIFEST = "p/.aioresilient/manifest.json"


def writes(key):
    return lambda request: request.method == "PUT" and request.path.endswith(key)


def hold(store, when):
    """The first such request waits. Returns the events of its arrival and of its release."""
    arrived, release, route = threading.Event(), threading.Event(), store.route

    def late(request):
        if when(request) and not arrived.is_set():
            arrived.set()
            release.wait(30)
        return route(request)

    store.route = late
    return arrived, release


@pytest.fixture
def old(tmp_path):
    return write_files(tmp_path / "old", OLD)


@pytest.fixture
def new(tmp_path):
    return write_files(tmp_path / "new", NEW)


@pytest.mark.parametrize("url", [URL, "s3://bucket/"])
@pytest.mark.parametrize("path", [LARGE, "config.json"])
def test_get_checks_every_byte_with_no_option(url, path, store, folder):
    put(folder)
    stored = store.objects[f"p/{path}"]
    stored.data = stored.data[:-1] + b"!"
    with pytest.raises(IntegrityError, match="sha256"):
        get(url)


@pytest.mark.parametrize("last", ["p/b", MANIFEST])
def test_an_unfinished_upload_is_refused_until_it_is_run_again(last, store, old):
    put(old, "s3://bucket/earlier/")
    store.reject(403, "AccessDenied", when=writes(last))
    with pytest.raises(AccessDeniedError):
        put(old)
    store.unbend()
    store.write("p/a", OLD["a"])
    for url in (URL, "s3://bucket/"):
        with pytest.raises(IntegrityError, match="unfinished"):
            get(url)
    assert len(get("s3://bucket/", include="earlier/")) == len(OLD)
    put(old)
    assert get() == OLD


@pytest.mark.parametrize(("source", "below"), [("", "rank1/"), ("a", "rank1/"), ("a", "")])
def test_an_upload_below_that_has_stored_no_file_yet_is_refused(source, below, store, old, caplog):
    store.reject(403, "AccessDenied", when=lambda r: is_write(r) and ".aioresilient" not in r.path)
    with pytest.raises(AccessDeniedError):
        put(old / source, URL + below)
    store.unbend()
    with pytest.raises(IntegrityError, match="unfinished"):
        get()
    put(old, f"{URL}rank0/")
    for options in ({}, {"include": "*a"}):
        with pytest.raises(IntegrityError, match="unfinished"):
            get(**options)
    assert get(include="rank0/") == {f"rank0/{path}": data for path, data in OLD.items()}
    put(old / source, URL + below)
    assert get()[f"{below}a"] == OLD["a"]


def test_an_upload_over_an_unfinished_one_below_names_its_marker(store, old, caplog):
    store.reject(403, "AccessDenied", when=writes("p/a"), times=1)
    with pytest.raises(AccessDeniedError):
        put(old / "a")
    put(old)
    marker = "p/.aioresilient/files/a/unfinished.json"
    assert f"deleting '{marker}'" in caplog.text
    del store.objects[marker]
    assert get() == OLD


def test_an_upload_that_finishes_after_the_listing_stops_only_those_who_want_it(store, old):
    put(old, f"{URL}0/"), put(old, f"{URL}1/")
    del store.objects["p/1/a"]
    store.write("p/1/.aioresilient/unfinished.json", b"")
    store.reject(404, "NoSuchKey", when=lambda request: request.path.endswith("unfinished.json"))
    assert get(include="0/a") == {"0/a": OLD["a"]}
    with pytest.raises(IntegrityError, match="unfinished"):
        get(include="*/a")


@pytest.mark.parametrize("name", ["a\tb", "a\nb", "Icon\r", "\x7f/a"])
def test_a_name_that_could_not_be_downloaded_is_refused(name, store, old):
    with pytest.raises(ManifestError, match="control character"):
        put(write_files(old, {name: b"x"}))
    assert not store.matching(is_write)
    put(old, exclude=name)
    assert get() == OLD


def test_an_uploaded_file_is_not_taken_for_hadoops_mark_of_a_folder(store, old, caplog):
    put(write_files(old, {"d_$folder$": b""}))
    store.write("p/theirs_$folder$", b"")
    assert get() == OLD | {"d_$folder$": b""}
    assert not caplog.records


def test_what_other_tools_have_changed_downloads_as_it_is(store, old, caplog):
    put(old)
    store.write("p/a", b"theirs")
    store.write("p/added", b"theirs")
    del store.objects["p/b"]
    assert get() == {"a": b"theirs", "added": b"theirs", "c.json": OLD["c.json"]}
    assert "Changed in" in caplog.text
    assert "Deleted from" in caplog.text


def test_another_tools_copy_of_our_object_is_not_taken_for_ours(store, old, new):
    put(old), put(new, "s3://bucket/q/")
    store.objects["p/a"] = store.objects["q/a"]
    assert get()["a"] == NEW["a"]


def test_files_of_an_earlier_upload_stay_but_are_not_mixed_in(store, old, new, caplog):
    put(old), put(new)
    assert store.files("p/") == OLD | NEW
    assert "--delete" in caplog.text
    assert get() == NEW
    assert "Left out" in caplog.text
    put(new, delete=True)
    assert store.files("p/") == NEW


def test_delete_removes_only_what_an_earlier_manifest_listed(store, old, tmp_path):
    put(old)
    store.write("p/b", b"theirs now")
    store.write("p/theirs", b"theirs")
    put(write_files(tmp_path / "other", {"d": b"d"}), delete=True, exclude="*.json")
    expected = {"b": b"theirs now", "theirs": b"theirs", "c.json": OLD["c.json"], "d": b"d"}
    assert store.files("p/") == get() == expected


def test_delete_takes_a_name_with_brackets_for_that_file_alone(store, tmp_path):
    files = {"d[1].txt": b"chosen", "d1.txt": b"left aside"}
    source = write_files(tmp_path / "source", files)
    put(source)
    put(source, delete=True, include="d[1].txt")
    assert store.files("p/") == get() == files


@pytest.mark.parametrize("held", ["p/a", MANIFEST])
def test_two_uploads_never_pass_as_one(held, store, old, new):
    """One write of the first upload reaches the bucket only after the second has finished."""
    arrived, release = hold(store, writes(held))
    with ThreadPoolExecutor() as pool:
        first = pool.submit(put, old)
        wait_until(lambda: arrived.is_set() and {"b", "c.json"} <= store.files("p/").keys())
        put(new)
        assert get() == NEW
        release.set()
        assert held == MANIFEST or isinstance(first.exception(), IntegrityError)
    with pytest.raises(IntegrityError, match="unfinished"):
        get()
    put(new)
    assert get() == NEW


def test_an_upload_keeps_what_another_has_finished_since_it_started(store, old):
    arrived, release = hold(store, writes("unfinished.json"))
    with ThreadPoolExecutor() as pool:
        first = pool.submit(put, old, include="a")
        wait_until(arrived.is_set)
        put(old, exclude="a")
        release.set()
        first.result()
    assert get() == OLD


def test_a_quick_upload_sees_that_it_was_taken_over(store, old, monkeypatch):
    monkeypatch.setattr(prefix, "_LOOK_EVERY", 600)
    arrived, release = hold(store, writes("p/a"))
    store.reject(403, "AccessDenied", when=writes("p/b"))
    with ThreadPoolExecutor() as pool:
        first = pool.submit(put, old, include="a")
        wait_until(arrived.is_set)
        with pytest.raises(AccessDeniedError):
            put(old, exclude="a")
        release.set()
        with pytest.raises(IntegrityError, match="taken"):
            first.result()
    with pytest.raises(IntegrityError, match="unfinished"):
        get()


def test_calls_that_upload_the_same_files_can_run_together(store, folder):
    with ThreadPoolExecutor() as pool:
        list(pool.map(put, [folder] * 3))
    assert get() == FILES


@pytest.mark.parametrize("opaque_etags", [False, True])
def test_a_second_upload_of_the_same_bytes_sends_nothing(opaque_etags, store, folder, tmp_path):
    store.opaque_etags = opaque_etags
    put(folder)
    store.reset()
    put(shutil.copytree(folder, tmp_path / "copy", copy_function=shutil.copy))
    assert not store.matching(is_write)
    changed = {LARGE: FILES[LARGE][:-1] + b"!", "config.json": b"[]"}
    put(write_files(folder, changed))
    assert get() == FILES | changed


def test_a_damaged_manifest_is_refused_and_mended_but_a_later_format_is_left(store, old):
    put(old)
    store.write(MANIFEST, b'{"format": 1, "files": []}')
    with pytest.raises(IntegrityError, match="damaged"):
        get()
    put(old)
    assert get() == OLD
    store.write(MANIFEST, b'{"format": 2}')
    for call in (get, lambda: put(old)):
        with pytest.raises(ManifestError, match="upgrade"):
            call()


def test_the_first_format_still_opens(store):
    samples = Path(__file__).parent / "samples"
    store.write("p/a", b"old a")
    store.write(MANIFEST, (samples / "manifest-v1.json").read_bytes())
    assert get() == {"a": b"old a"}
    store.objects["p/a"].data = b"wrong"
    with pytest.raises(IntegrityError, match="sha256"):
        get()


@pytest.mark.parametrize("locked", [False, True])
def test_delete_stays_within_the_named_folder_of_a_repository(locked, hub, store):
    files = {"weights.bin": b"weights", "sub/a": b"a"}
    hub.add("org/model", files)
    put("org/model")
    with Client() as made:
        lock = Manifest.from_json(asyncio.run(made.resolve("org/model/sub")).to_json())
    put(lock if locked else "org/model/sub", delete=True)
    assert store.files("p/") == files


def test_an_object_that_an_upload_found_in_place_is_left_out_once_dropped(store, tmp_path):
    store.write("p/model.bin", b"old")
    put(write_files(tmp_path / "first", {"model.bin": b"old"}))
    put(write_files(tmp_path / "second", {"model-1.bin": b"new"}))
    assert get() == {"model-1.bin": b"new"}
