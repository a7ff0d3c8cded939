"""After an interruption: what is sent again, and what `fresh` and `clean` abort."""

import asyncio
import json
import signal
from pathlib import Path

import pytest

import aioresilient
from aioresilient.errors import AccessDeniedError, IntegrityError
from tests.support.data import MiB, blob
from tests.support.kinds import manifest_of
from tests.support.object_store import OpenUpload, Stored, is_part, is_write
from tests.support.processes import run_cli, start_cli
from tests.support.uploads import FILES, LARGE, URL, get, put, write_files
from tests.support.waiting import wait_until

pytestmark = pytest.mark.one_loop


def hold_back(store, number=2):
    """The bucket takes all parts but one."""
    store.reject(500, "InternalError", when=lambda r: r.query.get("partNumber") == str(number))


def parts_sent(store):
    return sorted(int(request.query["partNumber"]) for request in store.matching(is_part))


def settle(store):
    store.drop_connections(), store.unbend(), store.reset()


async def cancel_midway(store, source, *, parts=2, number=2):
    def have_been_answered():
        """The client has sent the held part again since, so it has seen the others' replies."""
        statuses = [request.status for request in store.matching(is_part)]
        return statuses.count(200) >= parts and statuses[-2:] == [500, 500]

    hold_back(store, number)
    task = asyncio.create_task(aioresilient.upload(source, URL))
    await asyncio.to_thread(wait_until, have_been_answered)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    settle(store)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143)])
def test_after_a_signal_only_the_missing_part_is_sent(number, status, store, folder):
    hold_back(store)
    with start_cli("put", "-q", folder, URL) as child:
        wait_until(lambda: len(store.stored_parts()) == 2 and len(store.files("p/")) == 3)
        child.send_signal(number)
        assert child.wait(30) == status
    settle(store)
    with pytest.raises(IntegrityError, match="unfinished"):
        get()
    done = run_cli("put", folder, URL)
    assert (done.returncode, done.stdout) == (0, f"{URL}\n"), done.stderr
    writes = store.matching(lambda r: r.method == "PUT" and ".aioresilient" not in r.path)
    assert len(writes) == 1
    assert parts_sent(store) == [2]
    assert get() == FILES
    assert not store.uploads


@pytest.mark.parametrize("opaque_etags", [False, True])
async def test_a_stored_part_of_other_bytes_is_sent_again(opaque_etags, store, tmp_path):
    store.opaque_etags, content = opaque_etags, blob(31 * MiB)
    await cancel_midway(store, write_files(tmp_path, {LARGE: content}), parts=6)
    changed = {LARGE: bytes([content[0] ^ 1]) + content[1:]}
    await aioresilient.upload(write_files(tmp_path, changed), URL)
    assert parts_sent(store) == [1, 2]
    assert store.files("p/") == changed


async def test_a_remote_source_resumes_too(store, server):
    server.put(LARGE, FILES[LARGE])
    manifest = manifest_of({LARGE: FILES[LARGE]}, bases=[server.url])
    await cancel_midway(store, manifest)
    await aioresilient.upload(manifest, URL)
    assert parts_sent(store) == [2]
    assert store.files("p/") == {LARGE: FILES[LARGE]}


@pytest.mark.parametrize("source", ["folder", "url", "url with a digest"])
def test_whole_objects_that_no_manifest_lists_are_not_sent_again(source, store, server, folder):
    url = server.put(LARGE, FILES[LARGE])
    checked = manifest_of({LARGE: FILES[LARGE]}, urls=[url])
    source = {"folder": folder, "url": url, "url with a digest": checked}[source]
    store.reject(403, "AccessDenied", when=lambda r: is_write(r) and "manifest" in r.path)
    with pytest.raises(AccessDeniedError):
        put(source)
    settle(store)
    put(source)
    assert not parts_sent(store)
    assert get()[LARGE] == FILES[LARGE]


def start_theirs(store):
    store.uploads["theirs"] = OpenUpload(f"p/{LARGE}", {}, {1: Stored(b"theirs", '"0"')})


async def test_fresh_aborts_our_upload_and_nobody_elses(store, folder):
    await cancel_midway(store, folder)
    start_theirs(store)
    await aioresilient.upload(folder, URL, fresh=True)
    assert parts_sent(store) == [1, 2, 3]
    assert list(store.uploads) == ["theirs"]


async def test_a_finished_upload_aborts_ours_of_files_that_are_gone(store, folder):
    await cancel_midway(store, folder)
    (folder / LARGE).unlink()
    await aioresilient.upload(folder, URL)
    assert not store.uploads
    assert not any("uploads/" in key for key in store.objects)


def test_clean_aborts_only_our_abandoned_uploads(store, folder):
    def clean():
        event = json.loads(run_cli("clean", "s3://bucket", "--json").stdout)
        return event["files"], event["bytes_freed"], event["files_in_use"]

    hold_back(store)
    with start_cli("put", "-q", folder, URL):
        wait_until(lambda: len(store.stored_parts()) == 2)
        start_theirs(store)
        assert clean() == (0, 0, 1)
    assert clean() == (1, 5 * MiB + 1, 0)
    assert list(store.uploads) == ["theirs"]


@pytest.mark.parametrize(("source", "key"), [("", ""), (LARGE, ""), (LARGE, LARGE)])
async def test_clean_aborts_a_cancelled_upload_whose_process_lives(source, key, store, folder):
    await cancel_midway(store, folder / source)
    await asyncio.to_thread(run_cli, "clean", URL + key)
    assert not store.uploads


def test_the_first_format_of_a_record_still_resumes(store, folder):
    record = (Path(__file__).parent / "samples/upload-v1.json").read_bytes()
    store.write(f"p/.aioresilient/uploads/{'0' * 32}.json", record)
    store.write("part", FILES[LARGE][: 5 * MiB])
    store.uploads["first"] = OpenUpload(f"p/{LARGE}", {}, {1: store.objects["part"]})
    put(folder)
    assert parts_sent(store) == [2, 3]
    assert get() == FILES


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([URL], 2, "give SOURCE and DESTINATION"),
        (["./a", "./b", URL], 2, "one source"),
        (["./absent", URL], 3, "does not exist"),
    ],
)
def test_the_commands_mistakes_are_named(arguments, status, message, store):
    done = run_cli("put", *arguments)
    assert done.returncode == status
    assert message in done.stderr
