"""Lock files, manifests written by hand, and checksum lists."""

import json

import pytest

from aioresilient import Client, Manifest, sync
from aioresilient.errors import IntegrityError, ManifestError, NotFoundError
from tests.support.data import MiB, blob, read_tree, sha256
from tests.support.models import MODEL, WEIGHTS, write_tree

pytestmark = pytest.mark.one_loop


def by_hand(*files, **fields):
    return Manifest.from_json(json.dumps({**fields, "files": files}))


async def test_a_lock_file_gives_the_same_bytes_after_the_branch_has_moved(hub, tmp_path):
    repo = hub.add("org/private", MODEL, private=True)
    async with Client(token=hub.token) as client:
        text = (await client.resolve("org/private")).to_json()
        assert not hub.file_requests()
        assert repo.sha in text
        assert hub.token not in text
        assert "Signature" not in text
        repo.commit({"config.json": "{}", WEIGHTS: None})
        hub.reset()
        folder = await client.download(Manifest.from_json(text), tmp_path / "model")
    assert read_tree(folder) == MODEL
    assert not hub.matching("/api/models/")


async def test_a_lock_file_takes_what_the_cache_holds_unless_it_is_damaged(hub, tmp_path):
    hub.add("org/model", MODEL)
    async with Client() as client:
        snapshot = await client.prefetch("org/model")
        (snapshot / "config.json").write_bytes(MODEL["config.json"].upper())
        locked = Manifest.from_json((await client.resolve("org/model")).to_json())
        hub.reset()
        assert read_tree(await client.download(locked, tmp_path)) == MODEL
    assert hub.file_bytes() == len(MODEL["config.json"])


async def test_resolve_chooses_files_and_gives_sizes_and_digests(hub, server):
    hub.add("org/model", MODEL)
    async with Client() as client:
        [file] = (await client.resolve("org/model", exclude="*.json")).files
        [plain] = (await client.resolve(server.put("/a.bin", b"abc"))).files
    assert (file.path, file.size, file.digest.hex) == (WEIGHTS, 3 * MiB, sha256(MODEL[WEIGHTS]))
    assert (plain.path, plain.size) == ("a.bin", 3)


@pytest.mark.parametrize("kind", ["url", "bucket", "folder"])
async def test_without_digests_a_lock_file_refuses_a_file_that_has_changed(
    server, s3, tmp_path, kind
):
    put = {
        "url": server.put,
        "bucket": s3.put,
        "folder": lambda name, content: write_tree(tmp_path / "shared", {name: content}),
    }[kind]
    async with Client() as client:
        locked = Manifest.from_json((await client.resolve(put("a.bin", b"old"))).to_json())
        assert read_tree(await client.download(locked, tmp_path / "before")) == {"a.bin": b"old"}
        put("a.bin", b"new")
        with pytest.raises(IntegrityError, match="manifest is out of date"):
            await client.download(locked, tmp_path / "after")


async def test_resolve_tells_of_a_missing_url_and_takes_an_empty_one(server):
    async with Client() as client:
        with pytest.raises(NotFoundError):
            await client.resolve(f"{server.url}/gone.bin")
        assert (await client.resolve(server.put("/empty", b""))).files[0].size == 0


def test_a_checksum_list_beside_a_manifest_is_refused_and_not_ignored(server):
    with pytest.raises(ManifestError, match="give one"):
        sync.prefetch(by_hand("a.bin", base=server.url), checksums="SUMS")


async def test_download_takes_only_a_manifest():
    async with Client() as client:
        with pytest.raises(TypeError, match="use prefetch"):
            await client.download("org/model")


def test_a_manifest_goes_to_the_current_folder_from_any_mix_of_places(
    server, s3, tmp_path, monkeypatch
):
    local = write_tree(tmp_path / "shared", {"c": b"local"}) / "c"
    manifest = by_hand(
        {"path": "a.txt", "url": server.put("/a", b"web")},
        {"path": "sub/b.txt", "url": s3.put("b", b"bucket"), "sha256": sha256(b"bucket")},
        {"path": "c.txt", "url": str(local), "size": 5},
    )
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)
    assert sync.prefetch(manifest) == here
    assert read_tree(here) == {"a.txt": b"web", "sub/b.txt": b"bucket", "c.txt": b"local"}


def test_a_missing_file_is_a_warning_if_optional_and_else_an_error(server, tmp_path, caplog):
    server.put("/here.txt", b"here")
    seen = []
    lenient = by_hand(
        "here.txt", {"path": "gone.txt", "size": 9, "optional": True}, base=server.url
    )
    folder = sync.prefetch(lenient, tmp_path / "a", progress=seen.append)
    assert read_tree(folder) == {"here.txt": b"here"}
    assert "gone.txt" in caplog.text
    assert (seen[-1].bytes_done, seen[-1].files_done) == (
        seen[-1].bytes_total,
        seen[-1].files_total,
    )
    with pytest.raises(NotFoundError, match=r"gone\.txt"):
        sync.prefetch(by_hand("here.txt", "gone.txt", base=server.url), tmp_path / "b")


def test_a_file_that_is_not_to_be_split_comes_in_one_request(server, tmp_path):
    content = blob(24 * MiB)
    url = server.put("/big.bin", content)
    manifest = by_hand({"path": "big.bin", "url": url, "size": len(content), "split": False})
    assert read_tree(sync.prefetch(manifest, tmp_path)) == {"big.bin": content}
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "claim", [{"size": 0}, {"size": 2}, {"size": 4}, {"sha256": sha256(b"other")}]
)
def test_a_file_that_differs_from_its_entry_is_not_published(server, tmp_path, claim):
    manifest = by_hand({"path": "a.txt", "url": server.put("/a.txt", b"abc"), **claim})
    with pytest.raises(IntegrityError, match=r"a\.txt"):
        sync.prefetch(manifest, tmp_path)
    assert not (tmp_path / "a.txt").exists()


def test_patterns_choose_among_a_manifests_files(server, tmp_path):
    server.put("/a.json", b"a")
    manifest = by_hand("a.json", "b.bin", base=server.url)
    assert read_tree(sync.prefetch(manifest, tmp_path, include="*.json")) == {"a.json": b"a"}


@pytest.mark.parametrize("remote", [False, True])
def test_a_checksum_list_names_the_files_under_a_base(server, tmp_path, remote):
    files = {"a.bin": b"a", "sub/with space.bin": b"b"}
    for path, content in files.items():
        server.put(f"/release/{path}", content)
    text = (
        f"\ufeff# release 1\r\n\r\n{sha256(b'a').upper()} *./a.bin\r\n"
        f"SHA256 (sub/with space.bin) = {sha256(b'b')}\r\n"
    ).encode()
    sums = server.put("/SUMS", text) if remote else write_tree(tmp_path, {"SUMS": text}) / "SUMS"
    base = f"{server.url}/release"
    assert read_tree(sync.prefetch(base, tmp_path / "good", checksums=sums)) == files
    server.put("/release/a.bin", b"changed")
    with pytest.raises(IntegrityError, match=r"a\.bin"):
        sync.prefetch(base, tmp_path / "bad", checksums=sums)


def test_a_bad_checksum_list_is_refused_by_its_line(server, tmp_path):
    sums = server.put("/SUMS", f"{sha256(b'a')}  a.bin\nnonsense\n".encode())
    with pytest.raises(ManifestError, match="line 2"):
        sync.prefetch(server.url, tmp_path / "new", checksums=sums)
    assert not list(tmp_path.iterdir())


def test_a_file_that_is_said_to_be_empty_must_exist(server, tmp_path):
    server.put("/empty", b"")
    files = [{"path": "empty", "size": 0}, {"path": "gone", "size": 0, "optional": True}]
    assert read_tree(sync.prefetch(by_hand(*files, base=server.url), tmp_path)) == {"empty": b""}
    with pytest.raises(NotFoundError, match="gone"):
        sync.prefetch(by_hand({"path": "gone", "size": 0}, base=server.url), tmp_path)


def test_a_checksum_list_may_vouch_for_one_file(server, tmp_path):
    url = server.put("/v1/disk.iso", b"disk")
    sums = server.put("/v1/SUMS", f"{sha256(b'disk')} *disk.iso\n{sha256(b'')} *b.iso".encode())
    assert sync.prefetch(url, tmp_path, checksums=sums) == tmp_path / "disk.iso"
    server.put("/v1/disk.iso", b"junk")
    with pytest.raises(IntegrityError):
        sync.prefetch(url, tmp_path / "other.iso", checksums=sums)


def test_a_manifest_takes_file_urls_and_digests_with_their_prefix(tmp_path):
    base = write_tree(tmp_path / "a b", {"c": b"c"}).as_uri()
    manifest = by_hand({"path": "c", "sha256": f"sha256:{sha256(b'c')}"}, base=base)
    assert read_tree(sync.prefetch(manifest, tmp_path / "copy")) == {"c": b"c"}


def test_a_revision_that_cannot_apply_is_not_dropped_in_silence(server, tmp_path, caplog):
    server.put("/a", b"a")
    sync.prefetch(by_hand("a", base=server.url), tmp_path, revision="v2")
    assert "'v2' is ignored" in caplog.text
