"""Files that another version of a source left are stale. The user's own never are."""

import asyncio
import json
import os
import shutil

import pytest

from aioresilient import Client, Manifest, sync
from aioresilient._cli.app import run_command
from aioresilient.errors import AccessDeniedError, DiskError, NotFoundError
from tests.support.data import MiB, blob, read_tree, sha256
from tests.support.models import write_tree

OLD = "model.safetensors"
V1 = {"config.json": b"{}", OLD: blob(4 * MiB), "onnx/old.txt": b"old"}
V2 = {"config.json": b"[]", "model-1.safetensors": b"one", "model-2.safetensors": b"two"}
MINE = {"notes.txt": b"mine"}


def lock(source, **options):
    with Client() as client:
        return Manifest.from_json(asyncio.run(client.resolve(source, **options)).to_json())


@pytest.fixture
def to(tmp_path):
    return tmp_path / "model"


@pytest.fixture
def repo(hub):
    return hub.add("org/model", V1)


@pytest.fixture
def updated(repo, to):
    """The folder holds the first version, and the Hub the second."""
    sync.prefetch("org/model", to)
    repo.commit(dict.fromkeys(V1) | V2)


@pytest.fixture
def publish(request, hub, server, tmp_path):
    """Make these files the source's current version, and return the arguments that name it."""

    def publish(files):
        kind, folder = request.param, tmp_path / "source"
        if kind == "folder":
            shutil.rmtree(folder, ignore_errors=True)
            return {"source": write_tree(folder, files)}
        if kind in ("hub", "lock"):
            repo = hub.repos.get(("model", "org/model")) or hub.add("org/model", files)
            repo.commit(dict.fromkeys(repo.files) | files)
            return {"source": lock("org/model") if kind == "lock" else "org/model"}
        for path, content in files.items():
            server.put(f"/m/{path}", content)
        if kind == "manifest":
            fields = {"name": "m", "base": f"{server.url}/m", "files": list(files)}
            return {"source": Manifest.from_json(json.dumps(fields))}
        sums = "".join(f"{sha256(content)}  {path}\n" for path, content in files.items())
        return {"source": f"{server.url}/m/", "checksums": server.put("/SUMS", sums.encode())}

    return publish


@pytest.mark.parametrize(
    "publish", ["hub", "lock", "folder", "manifest", "checksums"], indirect=True
)
def test_they_are_named_and_removed_only_on_request(publish, to, caplog):
    sync.prefetch(to=to, **publish(V1))
    write_tree(to, MINE)
    assert not caplog.messages
    current = publish(V2)
    for _ in range(2):
        caplog.clear()
        assert read_tree(sync.prefetch(to=to, **current)) == V1 | V2 | MINE
        [warning] = caplog.messages
        assert f"'{OLD}', 'onnx/old.txt'" in warning
    caplog.clear()
    assert read_tree(sync.prefetch(to=to, delete=True, **current)) == V2 | MINE
    assert not (to / "onnx").exists()
    assert not caplog.messages


@pytest.mark.parametrize("publish", ["hub", "folder"], indirect=True)
def test_a_folder_from_before_there_were_receipts_counts_too(publish, to):
    sync.prefetch(to=to, **publish(V1))
    [receipt] = to.glob(".aioresilient/*.receipt")
    receipt.unlink()
    write_tree(to, MINE)
    assert read_tree(sync.prefetch(to=to, delete=True, **publish(V2))) == V2 | MINE


@pytest.mark.parametrize("publish", ["hub", "folder"], indirect=True)
def test_one_that_the_user_has_edited_or_replaced_by_a_link_is_theirs(
    publish, to, tmp_path, caplog
):
    sync.prefetch(to=to, **publish(V1))
    (to / "onnx/old.txt").write_bytes(b"new")
    (to / OLD).rename(tmp_path / OLD)
    (to / OLD).symlink_to(tmp_path / OLD)
    sync.prefetch(to=to, delete=True, **publish(V2))
    assert read_tree(to) == V1 | V2 | {"onnx/old.txt": b"new"}
    assert not caplog.messages


def test_what_a_lock_left_before_there_were_receipts_is_named_and_kept(repo, to, caplog):
    sync.prefetch(lock("org/model"), to)
    next(to.glob(".aioresilient/*.receipt")).unlink()
    repo.commit(dict.fromkeys(V1) | V2)
    assert OLD in read_tree(sync.prefetch(lock("org/model"), to, delete=True))
    assert f"holds '{OLD}' from an earlier download" in caplog.text


def test_an_edit_that_keeps_the_size_and_time_is_noticed_before_a_deletion(updated, to):
    before = (to / OLD).stat()
    (to / OLD).write_bytes(V1[OLD][::-1])
    os.utime(to / OLD, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert OLD in read_tree(sync.prefetch("org/model", to, delete=True))


@pytest.mark.parametrize("publish", ["hub", "lock", "folder"], indirect=True)
def test_choosing_fewer_files_makes_none_stale(publish, to):
    sync.prefetch(to=to, **publish(V1))
    current = publish(V1 | {OLD: b"changed"})
    assert read_tree(sync.prefetch(to=to, include="*.json", delete=True, **current)) == V1


def test_nor_does_a_lock_of_a_part_of_the_same_commit(repo, to):
    sync.prefetch("org/model", to)
    assert read_tree(sync.prefetch(lock("org/model", include="*.json"), to, delete=True)) == V1


def test_only_the_named_folder_is_looked_at_and_exclude_protects(repo, to):
    sync.prefetch("org/model", to)
    repo.commit({OLD: None, "onnx/old.txt": None, "onnx/new.txt": b"new"})
    sync.prefetch("org/model/onnx", to, delete=True)
    assert read_tree(to).keys() == {"config.json", OLD, "onnx/new.txt"}
    assert OLD in read_tree(sync.prefetch("org/model", to, exclude=OLD, delete=True))


def test_changed_weights_in_a_format_that_is_not_chosen_are_stale(hub, to):
    repo = hub.add("org/model", {OLD: b"1", "pytorch_model.bin": b"1"})
    sync.prefetch("org/model", to)
    assert read_tree(sync.prefetch("org/model", to, weights="pytorch", delete=True)) == repo.files
    repo.commit({OLD: b"2", "pytorch_model.bin": b"2"})
    sync.prefetch("org/model", to, weights="pytorch", delete=True)
    assert read_tree(to) == {"pytorch_model.bin": b"2"}


def test_the_files_of_another_source_in_the_folder_stay(hub, updated, to):
    other = {"adapter.bin": b"adapter", "onnx/old.txt": V1["onnx/old.txt"]}
    hub.add("org/other", other)
    sync.prefetch("org/other", to)
    assert read_tree(sync.prefetch("org/model", to, delete=True)) == V2 | other


def test_a_failed_update_deletes_nothing_and_what_it_brought_is_known(hub, repo, updated, to):
    refusal = hub.cdn.refuse(404, when="model-2")
    sync.prefetch("org/model", to, include="model-1*")
    with pytest.raises(NotFoundError):
        sync.prefetch("org/model", to, delete=True)
    assert OLD in read_tree(to)
    refusal.remove()
    repo.commit(dict.fromkeys(V2) | {"last.txt": b"last"})
    assert read_tree(sync.prefetch("org/model", to, delete=True)) == repo.files


def test_a_stale_file_in_the_way_of_a_folder_or_the_reverse_goes_first(repo, to):
    sync.prefetch("org/model", to)
    repo.commit(dict.fromkeys(V1) | {"onnx": b"a file now", "config.json/a": b"a folder now"})
    with pytest.raises(DiskError):
        sync.prefetch("org/model", to)
    assert read_tree(sync.prefetch("org/model", to, delete=True)) == repo.files


def test_an_optional_file_that_the_source_has_dropped_is_stale(server, to):
    files = [{"path": "a"}, {"path": "b", "optional": True}]
    manifest = Manifest.from_json(json.dumps({"name": "m", "base": server.url, "files": files}))
    server.put("/a", b"a"), server.put("/b", b"b")
    sync.prefetch(manifest, to)
    server.remove("/b")
    assert read_tree(sync.prefetch(manifest, to, delete=True)) == {"a": b"a"}


def test_a_receipt_cannot_name_a_file_outside_the_folder(updated, to, tmp_path):
    write_tree(tmp_path, MINE)
    [receipt] = to.glob(".aioresilient/*.receipt")
    files = [["../notes.txt", 4, f"sha256:{sha256(b'mine')}", None], ["config.json"], 7]
    with open(receipt, "a") as file:
        file.write(json.dumps({"format": 1, "files": files}) + '\n{"format": 1, "fi')
    assert read_tree(sync.prefetch("org/model", to, delete=True)) == V2
    assert (tmp_path / "notes.txt").exists()


def test_the_command_line_shows_them(updated, to, capfd):
    def run(line):
        status = run_command([*line.split(), "org/model", "--to", str(to)])
        return status, *capfd.readouterr()

    assert "Would fetch 3 files" in (said := run("get --dry-run --delete")[2])
    assert "delete 2 stale files" in said
    assert json.loads(run("get --dry-run --json")[1].splitlines()[-1])["files_stale"] == 2
    assert run("get")[0] == 0
    status, out, err = run("verify")
    assert (status, out.split()[::4]) == (5, ["stale", "stale"])
    assert "add --delete" in err
    assert run("verify --delete")[0] == 0
    assert read_tree(to) == V2
    assert run("verify")[:2] == (0, "")


def test_where_nothing_can_be_stale_delete_gives_a_warning(repo, server, to, caplog):
    url = server.put("/a", b"a")
    unnamed = Manifest.from_json(json.dumps({"files": [{"path": "a", "url": url}]}))
    for source, where in [("org/model", None), (url, f"{to}/"), (unnamed, to)]:
        caplog.clear()
        sync.prefetch(source, where, delete=True)
        [warning] = caplog.messages
        assert "delete is ignored" in warning


@pytest.mark.parametrize("weights", ["model.safetensors.index.json", "pytorch_model.bin"])
@pytest.mark.parametrize("command", ["get", "verify"])
def test_other_weights_that_a_loader_prefers_are_named(hub, to, capfd, command, weights):
    hub.add("org/model", {weights: b"{}"})
    write_tree(to, {weights: b"{}", OLD: b"from another tool"})
    assert run_command([command, "org/model", "--to", str(to), "--delete"]) == 0
    assert capfd.readouterr().err.count(f"also holds '{OLD}', which a loader reads") == 1
    assert (to / OLD).exists()


def test_but_not_if_the_source_has_them_too(hub, to, caplog):
    hub.add("org/model", {OLD: b"one", "pytorch_model.bin": b"two"})
    sync.prefetch("org/model", write_tree(to, {OLD: b"one"}), weights="pytorch")
    assert not caplog.messages


@pytest.mark.parametrize(("old", "new"), [("vae", "vae/a.bin"), ("vae/a.bin", "vae")])
def test_a_stale_file_that_blocks_a_path_is_named_with_the_remedy(old, new, hub, tmp_path):
    repo = hub.add("org/model", {old: b"old"})
    sync.prefetch("org/model", tmp_path)
    repo.commit({old: None, new: b"new"})

    with pytest.raises(DiskError, match=f"'{old}'.* --delete"):
        sync.prefetch("org/model", tmp_path)


def test_a_file_that_is_its_own_source_is_never_stale(to, tmp_path):
    files, sums = {"a": b"a", "b": b"b"}, tmp_path / "SHA256SUMS"
    to.mkdir()
    write_tree(to, files)
    for listed in ("ab", "a"):
        sums.write_text("".join(f"{sha256(files[name])}  {name}\n" for name in listed))
        assert read_tree(sync.prefetch(to, to, checksums=sums, delete=True)) == files


def test_what_arrived_beside_a_failure_can_become_stale(hub, repo, to):
    refusal = hub.refuse(404, when="old.txt")
    with pytest.raises(NotFoundError):
        sync.prefetch("org/model", to, keep_going=True)
    assert OLD in read_tree(to)
    refusal.remove()
    repo.commit(dict.fromkeys(V1) | V2)
    assert read_tree(sync.prefetch("org/model", to, delete=True)) == V2


@pytest.mark.parametrize("change", [{"config.json": b"[]"}, {"added.txt": b"added"}])
def test_an_older_copy_in_the_cache_takes_nothing_from_a_folder(change, hub, repo, to):
    sync.prefetch("org/model")
    repo.commit(change)
    sync.prefetch(lock("org/model"), to)
    hub.refuse(403)
    with pytest.raises(AccessDeniedError):
        sync.prefetch("org/model", to, delete=True)
    assert read_tree(to) == V1 | change


def test_one_that_was_brought_to_its_own_path_from_elsewhere_can_be(to, tmp_path):
    """As on the other nodes of a cluster whose source and destination are one path."""
    elsewhere = write_tree(tmp_path, {"a": b"a", "b": b"b"})

    def file(name):
        urls = [str(to / name), str(elsewhere / name)]
        return {"path": name, "urls": urls, "sha256": sha256(name.encode())}

    for names in ("ab", "ab", "a"):
        manifest = json.dumps({"name": "run", "files": list(map(file, names))})
        sync.prefetch(Manifest.from_json(manifest), to, delete=True)
    assert read_tree(to) == {"a": b"a"}


def test_an_original_that_a_failed_call_missed_is_never_stale(to):
    def manifest(names):
        files = [{"path": n, "url": str(to / n), "sha256": sha256(n.encode())} for n in names]
        return Manifest.from_json(json.dumps({"name": "run", "files": files}))

    to.mkdir()
    write_tree(to, {"a": b"a"})
    with pytest.raises(NotFoundError):
        sync.prefetch(manifest("ab"), to)
    write_tree(to, {"b": b"b"})
    assert read_tree(sync.prefetch(manifest("a"), to, delete=True)) == {"a": b"a", "b": b"b"}
