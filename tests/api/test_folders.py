"""Plain folders: as destinations, with their staging, and as sources beside buckets."""

import gzip
import os

import pytest

from aioresilient import Client, start_prefetch, sync
from aioresilient.errors import DiskError, ManifestError, NotFoundError
from tests.support.data import MiB, read_tree, sha256
from tests.support.models import MODEL, WEIGHTS, beginnings, held, write_tree
from tests.support.waiting import wait_until


@pytest.fixture
def repo(hub):
    return hub.add("org/model", MODEL)


def interrupt(hub, to):
    with held(hub.cdn, after=MiB), start_prefetch("org/model", to) as job:
        wait_until(lambda: job.progress.files_done == 3 and job.progress.bytes_done > MiB)
    hub.reset()


def test_a_small_file_with_a_digest_and_no_listed_size_leaves_no_record(server, tmp_path):
    sync.fetch(server.put("/a.bin", b"a"), tmp_path, sha256=sha256(b"a"))
    assert os.listdir(tmp_path) == ["a.bin"]


def test_a_new_folder_appears_whole_with_real_files_and_nothing_beside_it(hub, repo, tmp_path):
    to = tmp_path / "deep/model"
    with held(hub.cdn):
        job = start_prefetch("org/model", to)
        wait_until(lambda: job.progress.files_done == 3)
        assert not to.exists()
    assert read_tree(job.result()) == MODEL
    assert not [path for path in to.rglob("*") if path.is_symlink()]
    assert os.listdir(to.parent) == ["model"]


def test_a_failure_leaves_no_new_folder(hub, repo, tmp_path):
    hub.refuse(404, when=WEIGHTS)
    with pytest.raises(NotFoundError, match=WEIGHTS):
        sync.prefetch("org/model", tmp_path / "model")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("to", [None, "new", "."])
def test_staging_is_kept_so_that_the_next_call_resumes(hub, repo, tmp_path, to):
    to = to and tmp_path / to
    interrupt(hub, to)
    assert read_tree(sync.prefetch("org/model", to)) == MODEL
    assert beginnings(hub) == 0


@pytest.mark.parametrize("to", [None, "new", "."])
def test_fresh_starts_again(hub, repo, tmp_path, to):
    to = to and tmp_path / to
    interrupt(hub, to)
    assert read_tree(sync.prefetch("org/model", to, fresh=True)) == MODEL
    assert beginnings(hub) == 1


def test_what_was_staged_for_another_commit_does_not_appear(hub, repo, tmp_path):
    interrupt(hub, tmp_path / "new")
    repo.commit({"tokenizer.json": None, "config.json": b'{"model_type": "BERT"}'})
    assert read_tree(sync.prefetch("org/model", tmp_path / "new")) == repo.files


def test_in_an_existing_folder_only_stale_files_are_replaced(hub, repo, tmp_path):
    stale = MODEL["config.json"].upper()
    write_tree(tmp_path, MODEL | {"config.json": stale, "notes.txt": b"mine"})
    right = (tmp_path / WEIGHTS).stat()
    with open(tmp_path / "config.json", "rb") as reader:
        sync.prefetch("org/model", tmp_path)
        assert reader.read() == stale
    assert read_tree(tmp_path) == MODEL | {"notes.txt": b"mine"}
    assert hub.file_bytes() == len(stale)
    after = (tmp_path / WEIGHTS).stat()
    assert (after.st_ino, after.st_mtime_ns) == (right.st_ino, right.st_mtime_ns)


def test_a_file_that_was_edited_since_is_noticed(repo, tmp_path):
    sync.prefetch("org/model", tmp_path)
    (tmp_path / "config.json").write_bytes(MODEL["config.json"].upper())
    assert read_tree(sync.prefetch("org/model", tmp_path)) == MODEL


def test_a_link_in_the_way_is_replaced_and_its_target_is_left_alone(repo, tmp_path):
    write_tree(tmp_path, {"mine.json": b"mine"})
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").symlink_to(tmp_path / "mine.json")
    assert read_tree(sync.prefetch("org/model", tmp_path / "model")) == MODEL
    assert (tmp_path / "mine.json").read_bytes() == b"mine"


@pytest.mark.parametrize("mine", ["model", "model/pooling", "model/config.json/notes.txt"])
def test_a_file_where_a_folder_belongs_or_the_reverse_is_an_error_and_stays(repo, tmp_path, mine):
    write_tree(tmp_path, {mine: b"mine"})
    with pytest.raises(DiskError, match="model"):
        sync.prefetch("org/model", tmp_path / "model")
    assert (tmp_path / mine).read_bytes() == b"mine"


def test_a_plain_url_is_fetched_again_only_when_it_has_changed(server, tmp_path):
    url = server.put("/a.bin", MODEL[WEIGHTS])
    inode = sync.fetch(url, tmp_path).stat().st_ino
    server.reset()
    assert sync.fetch(url, tmp_path).stat().st_ino == inode
    assert server.bytes_sent < MiB
    server.put("/a.bin", MODEL[WEIGHTS][::-1])
    assert sync.fetch(url, tmp_path).read_bytes() == MODEL[WEIGHTS][::-1]


def test_a_local_folder_is_copied_and_kept_up_to_date(tmp_path):
    source = write_tree(tmp_path / "shared", MODEL)
    copy = sync.prefetch(source, tmp_path / "copy")
    assert read_tree(copy) == MODEL
    inode = (copy / WEIGHTS).stat().st_ino
    assert inode != (source / WEIGHTS).stat().st_ino
    (source / "config.json").write_bytes(MODEL["config.json"].upper())
    assert read_tree(sync.prefetch(str(source), copy)) == read_tree(source)
    assert (copy / WEIGHTS).stat().st_ino == inode


def test_unfinished_work_in_a_source_folder_is_not_copied(hub, repo, tmp_path):
    shared = write_tree(tmp_path / "shared", {"notes.txt": b"mine"})
    interrupt(hub, shared / "model")
    assert read_tree(sync.prefetch(shared, tmp_path / "copy")) == {"notes.txt": b"mine"}


def test_a_folder_copied_onto_itself_loses_nothing(tmp_path):
    write_tree(tmp_path, MODEL)
    assert read_tree(sync.prefetch(tmp_path, tmp_path)) == MODEL


def test_a_snapshot_is_a_source_whose_links_are_followed(repo, tmp_path):
    copy = sync.prefetch(sync.prefetch("org/model"), tmp_path / "copy", exclude="pooling/")
    assert read_tree(copy).keys() == MODEL.keys() - {"pooling/config.json"}
    assert not (copy / WEIGHTS).is_symlink()


def test_a_prefix_or_an_object_of_a_bucket_is_a_source(s3, tmp_path):
    for path, content in MODEL.items():
        s3.put(f"models/bert/{path}", content)
    s3.put("models/bert-large/config.json", b"other")
    assert read_tree(sync.prefetch(f"{s3.url}/models/bert", tmp_path / "all")) == MODEL
    file = sync.fetch(f"{s3.url}/models/bert/{WEIGHTS}", tmp_path)
    assert file.read_bytes() == MODEL[WEIGHTS]


def test_a_client_takes_options_for_each_bucket(s3, server, monkeypatch, tmp_path):
    url = s3.put("a.bin", b"content")
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    with Client(buckets={s3.url: s3.config}) as client:
        assert client.start_prefetch(url, tmp_path).result().read_bytes() == b"content"
    assert not server.requests


def test_a_destination_inside_its_source_is_not_copied_into_itself(tmp_path):
    write_tree(tmp_path, {"a.txt": b"a"})
    for _ in range(2):
        assert read_tree(sync.prefetch(tmp_path, tmp_path / "copy")) == {"a.txt": b"a"}


def test_a_current_folder_that_was_removed_matters_only_to_relative_paths(
    server, tmp_path, monkeypatch
):
    url = server.put("/a.txt", b"a")
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    assert sync.fetch(url, tmp_path).read_bytes() == b"a"
    with pytest.raises(DiskError, match="current folder"):
        sync.fetch(url)


def test_a_source_inside_its_destination_is_not_overwritten(tmp_path):
    files = {"pkg/__init__.py": b"outer", "pkg/pkg/__init__.py": b"inner"}
    write_tree(tmp_path, files)
    with pytest.raises(ManifestError, match="a file of the source"):
        sync.prefetch(tmp_path / "pkg", tmp_path)
    assert read_tree(tmp_path) == files


async def test_a_listing_holds_the_current_folder_too(tmp_path, monkeypatch):
    write_tree(tmp_path, {"a": b"a", "sub/b": b"b"})
    monkeypatch.chdir(tmp_path / "sub")
    async with Client() as made:
        assert [entry.path for entry in (await made.resolve("..")).files] == ["a", "sub/b"]


def test_a_file_of_another_size_is_fetched_again_under_the_same_validator(server, tmp_path):
    for content in (b"old", b"new and longer"):
        url = server.put("a.csv", content, {"ETag": 'W/"1"'})
        assert sync.fetch(url, tmp_path).read_bytes() == content


@pytest.mark.parametrize("saved", ["data.tar.gz", "data.json"])
def test_the_saved_name_says_whether_a_compression_is_the_files_own(saved, server, tmp_path):
    packed = gzip.compress(content := b"a" * 50_000)
    server.put("static/v1.gz", packed, {"Content-Encoding": "gzip"})
    server.refuse(302, {"Location": "/static/v1.gz"}, when="latest")
    got = sync.fetch(f"{server.url}/latest", tmp_path / saved).read_bytes()
    assert got == (packed if saved.endswith(".gz") else content)
