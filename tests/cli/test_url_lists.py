"""--header, --input-file and --keep-going."""

import json

import pytest

from aioresilient import Manifest, errors, sync
from aioresilient._cli.app import run_command
from aioresilient._sources import local
from tests.support.data import read_tree, sha256
from tests.support.locks import lock_of
from tests.support.models import MODEL, WEIGHTS, write_tree
from tests.support.processes import run_cli


@pytest.fixture
def get(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)

    def get(*arguments, listing=None):
        if listing is not None:
            (tmp_path / "urls").write_text(listing, encoding="utf-8-sig", newline="\r\n")
            arguments = ("--input-file", "urls", *arguments)
        return run_command(["get", "--to", "out/", "-q", *arguments]), *capfd.readouterr()

    return get


def test_a_header_goes_to_the_source_and_to_no_mirror(get, server, make_server):
    mirror = make_server()
    url = server.put("/a", b"a")

    assert (
        get(url, "--header", "X-Key: a: b", "--mirror", f"{mirror.url}/a", "--prefer-mirrors")[0]
        == 0
    )

    assert {request.headers["X-Key"] for request in server.requests} == {"a: b"}
    assert {request.headers.get("X-Key") for request in mirror.requests} == {None}


@pytest.mark.parametrize(
    "headers", [["SECRET"], ["Range: SECRET"], ["A: SECRET", "a: 2"], ["A: SECRET\nB: 1"]]
)
def test_a_bad_header_is_refused_and_not_repeated(get, server, headers):
    status, _, said = get(server.url, *(f"--header={header}" for header in headers))

    assert (status, "SECRET" in said, server.requests) == (2, False, [])


@pytest.mark.parametrize("names", ["a", "aba"])
def test_a_list_of_urls_lands_in_the_folder(get, server, tmp_path, names):
    urls = [server.put(f"/{name}", name.encode()) for name in names]

    status, out, _ = get(listing="# A comment\n\n" + " \n".join(urls) + "  # Another")

    assert (status, len(out.splitlines())) == (0, len(set(names)))
    assert read_tree(tmp_path / "out") == {name: name.encode() for name in names}


def test_aria2s_mirrors_names_and_checksums_are_read(get, server, tmp_path):
    a, b = server.put("/a", b"a"), server.put("/b", b"b")
    listing = f"{server.url}/lost\t{a}\n  dir=deep\n  out=x\n  checksum=sha-256={sha256(b'a')}\n{b}"

    assert get("--header", "X-Key: 1", listing=listing) == (0, f"{tmp_path / 'out'}\n", "")

    assert read_tree(tmp_path / "out") == {"deep/x": b"a", "b": b"b"}
    assert {request.headers["X-Key"] for request in server.requests} == {"1"}


@pytest.mark.parametrize(
    ("listing", "says"),
    [
        ("# Nothing\n", "lists nothing"),
        ("{url}\n split=4", "line 2 of the input file has 'split'"),
        (" out=a", "before any URL"),
        ("{url}\nout=b", "line 2 of the input file has an option at its start"),
        ("{url} {url}2", "line 1 of the input file has several URLs"),
        ("{url}\n out=../a", "is refused"),
        ("{url}\n checksum=adler32=1", "unknown checksum"),
        ("{url}\n out=b\norg/model", "line 3 of the input file is no URL"),
    ],
)
def test_a_bad_list_is_refused(get, server, listing, says):
    status, _, said = get(listing=listing.format(url=f"{server.url}/a"))

    assert (status, says in said, server.requests) == (2, True, [])


def test_a_second_list_does_not_replace_the_first(get, server):
    status, _, said = get("-i", "more", listing=server.put("/a", b"a"))

    assert (status, "--input-file takes one value" in said, server.requests) == (2, True, [])


def test_keep_going_fetches_the_rest_and_names_each_failure(hub, server, tmp_path):
    hub.add("org/model", MODEL)
    urls = [f"{server.url}/lost?token=secret", "org/absent", server.put("/a", b"a"), "org/model"]

    done = run_cli(
        "get", "-i", "-", "--keep-going", "--json", "--to", tmp_path, input="\n".join(urls)
    )

    *_, summary, error = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, error["error"], "secret" in done.stdout) == (3, "NotFoundError", False)
    assert [failed["name"] for failed in summary["failed"]] == [f"{server.url}/lost", "org/absent"]
    assert ((tmp_path / "a").read_bytes(), read_tree(tmp_path / "model")) == (b"a", MODEL)


def test_a_new_folder_gets_what_arrived_and_the_next_run_only_the_rest(hub, tmp_path):
    hub.add("org/model", MODEL)
    refusal = hub.refuse(404, when="/pooling/")

    with pytest.raises(errors.NotFoundError, match=r"1 download failed \('pooling/config"):
        sync.prefetch("org/model", tmp_path / "out", keep_going=True)

    assert set(read_tree(tmp_path / "out")) == set(MODEL) - {"pooling/config.json"}
    refusal.remove()
    hub.reset()
    assert read_tree(sync.prefetch("org/model", tmp_path / "out", keep_going=True)) == MODEL
    assert hub.file_bytes() == len(MODEL["pooling/config.json"])


def test_a_file_that_has_changed_since_its_manifest_stops_no_other(server, tmp_path):
    changed, same = (lock_of(server.put(f"/{name}", b"1")).files[0] for name in "ab")
    server.put("/a", b"2")

    with pytest.raises(errors.IntegrityError, match=r"1 download failed \('a'"):
        sync.prefetch(Manifest([changed, same]), tmp_path / "out", keep_going=True)

    assert read_tree(tmp_path / "out") == {"b": b"1"}


def test_a_snapshot_with_a_failure_gets_no_ref(hub, hub_cache):
    hub.add("org/model", MODEL)
    hub.refuse(404, when=WEIGHTS)

    with pytest.raises(errors.NotFoundError):
        sync.prefetch("org/model", keep_going=True)

    assert len(list(hub_cache.glob("*/blobs/*"))) == len(MODEL) - 1
    assert not list(hub_cache.glob("*/refs/*"))


def test_a_mirror_is_a_folder_for_a_list_of_one_url_too(get, server, make_server, tmp_path):
    mirror = make_server()
    mirror.put("/files/data", b"data")
    options = "--mirror", mirror.put("/files", b"<a href=data>"), "--prefer-mirrors"

    assert get(*options, listing=server.put("/data", b"data"))[0] == 0

    assert read_tree(tmp_path / "out") == {"data": b"data"}


def test_the_first_of_two_checksums_is_not_dropped(get, server):
    options = "".join(f"\n  checksum=sha-256={sha256(each)}" for each in (b"other", b"a"))

    status, _, error = get(listing=server.put("/a", b"a") + options)

    assert (status, "line 3 of the input file gives checksum" in error) == (2, True)


def test_a_file_name_must_match_even_if_a_pattern_does(get, hub):
    hub.add("org/model", MODEL)

    assert get("org/model", "absent.json", "--include", WEIGHTS)[0] == 3


def test_a_listed_digest_that_sha256_replaces_is_warned_of(get, server, tmp_path):
    (tmp_path / "MD5SUMS").write_text(f"{'0' * 32}  a.bin\n")

    done = get(server.put("/a.bin", b"a"), "--checksums", "MD5SUMS", "--sha256", sha256(b"a"))

    assert (done[0], "warning: The checksum list is ignored" in done[2]) == (0, True)


def test_one_checksum_list_for_two_folders_is_warned_of(get, server, tmp_path):
    (tmp_path / "SUMS").write_text(f"{sha256(b'a')}  a.bin\n")
    folders = [server.put(f"/{name}/a.bin", b"a").removesuffix("a.bin") for name in ("v1", "v2")]

    status, _, error = get(*folders, "--checksums", "SUMS")

    assert (status, error.count("every folder gets the same files")) == (0, 1)


def test_a_file_that_keeps_changing_stops_no_other(tmp_path, monkeypatch):
    source = write_tree(tmp_path / "source", {"a": b"a", "train.log": b"line\n"})
    list_local = local.list_local

    async def list_and_append(*arguments):
        listing = await list_local(*arguments)
        with open(source / "train.log", "ab") as log:
            log.write(b"line\n")
        return listing

    monkeypatch.setattr(local, "list_local", list_and_append)
    with pytest.raises(errors.IntegrityError, match=r"1 download failed \('train.log'"):
        sync.prefetch(source, tmp_path / "out", keep_going=True)
    assert read_tree(tmp_path / "out") == {"a": b"a"}


def test_a_destination_that_is_blocked_stops_no_other(hub, tmp_path):
    hub.add("org/a", {"f": b"1"})
    hub.add("org/b", {"f": b"2"})
    (tmp_path / "a").write_bytes(b"mine")
    with pytest.raises(errors.DiskError, match="1 download failed"):
        sync.prefetch(["org/a", "org/b"], tmp_path, keep_going=True)
    assert ((tmp_path / "a").read_bytes(), read_tree(tmp_path / "b")) == (b"mine", {"f": b"2"})
