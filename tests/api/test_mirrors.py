import pytest

from aioresilient import Client, Manifest, sync
from aioresilient.errors import IntegrityError
from tests.support.data import MiB, blob, read_tree, sha256
from tests.support.environment import dead_url
from tests.support.models import MODEL, WEIGHTS, write_tree

BIG = blob(32 * MiB)


@pytest.fixture
def pair(make_server):
    return make_server(), make_server()


def fetch_big(pair, tmp_path, contents=(BIG, BIG), **options):
    url, mirror = (s.put("/big.bin", content) for s, content in zip(pair, contents, strict=True))
    return sync.fetch(url, tmp_path, mirrors=mirror, **options).read_bytes()


def test_two_equal_mirrors_each_carry_a_good_share(pair, tmp_path):
    for server in pair:
        server.bend(rate=2 * MiB)
    content = 3 * BIG  # More than the first to answer can take on in its first requests.
    assert fetch_big(pair, tmp_path, (content, content), sha256=sha256(content)) == content
    assert min(server.bytes_sent for server in pair) > 0.3 * len(content)


def test_a_mistyped_local_mirror_is_warned_of(server, tmp_path, caplog):
    sync.fetch(server.put("/a.bin", b"a"), tmp_path, mirrors=tmp_path / "typo")
    assert f"The mirror {tmp_path}/typo does not exist" in caplog.text


def test_a_mirror_of_several_files_is_their_folder(server, tmp_path):
    urls = [server.put(f"/{name}", name.encode()) for name in "ab"]
    server.put("/mirror", b"an index")
    server.put("/mirror/a", b"a")

    sync.prefetch(urls, tmp_path, mirrors=f"{server.url}/mirror", prefer_mirrors=True)

    assert read_tree(tmp_path) == {"a": b"a", "b": b"b"}
    assert [request.path for request in server.requests].count("/a") == 0


def test_the_mirror_of_one_folder_gives_nothing_to_another(tmp_path, caplog):
    runs = [write_tree(tmp_path / name, {"w.bin": name.encode()}) for name in "ab"]
    mirror = write_tree(tmp_path / "mirror", {"w.bin": b"a"})

    copies = sync.prefetch(runs, tmp_path / "out", mirrors=mirror, prefer_mirrors=True)

    assert [read_tree(copy) for copy in copies] == [{"w.bin": b"a"}, {"w.bin": b"b"}]
    assert "fetch one source at a time" in caplog.text


def test_a_slow_mirror_carries_little(pair, tmp_path):
    pair[0].bend(rate=MiB // 8)
    assert fetch_big(pair, tmp_path, sha256=sha256(BIG)) == BIG
    assert pair[0].bytes_sent < 0.2 * len(BIG)


@pytest.mark.parametrize("dying", [0, 1])
def test_a_mirror_that_dies_is_left(pair, tmp_path, dying):
    pair[dying].bend(cut_after=MiB // 2, times=1)
    pair[dying].bend(drop=True, when=lambda request: len(pair[dying].requests) > 1)
    assert fetch_big(pair, tmp_path, sha256=sha256(BIG), timeout=60) == BIG


@pytest.mark.parametrize("other", [BIG[::-1], BIG[:-1]], ids=["same size", "shorter"])
@pytest.mark.parametrize("liar", [0, 1])
def test_a_mirror_with_other_bytes_is_named_and_the_file_arrives_right(
    pair, tmp_path, caplog, liar, other
):
    contents = [other if index == liar else BIG for index in (0, 1)]
    pair[1 - liar].bend(delay=0.2, times=2)
    assert fetch_big(pair, tmp_path, contents, sha256=sha256(BIG)) == BIG
    assert pair[liar].url in caplog.text


def test_when_every_mirror_is_wrong_nothing_is_published(pair, tmp_path):
    url, mirror = (server.put("/a.bin", b"wrong") for server in pair)
    with pytest.raises(IntegrityError):
        sync.fetch(url, tmp_path, mirrors=[mirror], sha256=sha256(b"right"))
    assert not (tmp_path / "a.bin").exists()


def test_without_a_digest_mirrors_are_never_mixed(pair, tmp_path):
    other = BIG[::-1]
    for server in pair:
        server.bend(headers={"ETag": '"same"'})
    assert fetch_big(pair, tmp_path / "steady", (BIG, other)) in (BIG, other)
    pair[0].reset()
    pair[0].bend(cut_after=MiB // 2, times=1)
    pair[0].refuse(404, when=lambda request: len(pair[0].requests) > 1)
    assert fetch_big(pair, tmp_path / "switched", (BIG, other)) == other


def test_a_mirror_stands_in_for_a_source_that_is_down(server, tmp_path):
    mirror = server.put("/a.bin", b"content")
    path = sync.fetch(f"{dead_url()}/a.bin", tmp_path, mirrors=[mirror], timeout=10)
    assert path.read_bytes() == b"content"


def test_a_repository_comes_from_mirrors_of_every_kind(hub, make_hub, server, s3, tmp_path):
    hub.add("org/model", MODEL)
    hub.refuse(503, when="/resolve")
    other_hub = make_hub(mirror=True)
    other_hub.add("org/model", MODEL)
    other_hub.refuse(404, when=lambda request: not request.path.endswith("tokenizer.json"))
    folder = write_tree(tmp_path / "nfs", {"config.json": MODEL["config.json"]})
    s3.put(f"bert/{WEIGHTS}", MODEL[WEIGHTS])
    server.put("/bert/pooling/config.json", MODEL["pooling/config.json"])
    mirrors = [folder, f"{s3.url}/bert", other_hub.url, f"{server.url}/bert"]
    assert read_tree(sync.prefetch("org/model", mirrors=mirrors, timeout=60)) == MODEL


def test_another_hub_stands_in_for_one_that_is_down(make_hub):
    other_hub = make_hub()
    other_hub.add("org/model", MODEL)
    assert read_tree(sync.prefetch("org/model", mirrors=[other_hub.url], timeout=12)) == MODEL


def test_each_mirror_gets_only_its_own_credentials(hub, make_hub):
    hub.add("org/model", MODEL)
    hub.cdn.refuse(404)
    other_hub = make_hub(mirror=True)
    other_hub.add("org/model", MODEL)
    with Client(token=hub.token, headers={other_hub.url: {"X-Key": "mirror"}}) as client:
        client.start_prefetch("org/model", mirrors=[other_hub.url]).result()

    def credentials(server):
        return {(r.headers.get("Authorization"), r.headers.get("X-Key")) for r in server.requests}

    assert credentials(hub) == {(f"Bearer {hub.token}", None)}
    assert credentials(other_hub) == {(None, "mirror")}


def test_a_calls_headers_do_not_go_to_its_mirror(pair, tmp_path):
    mirror = pair[1].put("/a.bin", b"content")
    sync.fetch(f"{pair[0].url}/a.bin", tmp_path, mirrors=[mirror], headers={"X-Key": "source"})
    assert [{r.headers.get("X-Key") for r in s.requests} for s in pair] == [{"source"}, {None}]


@pytest.mark.parametrize("kind", ["hub", "plain"])
async def test_a_lock_file_comes_from_a_bare_origin_of_either_kind(
    hub, make_hub, server, tmp_path, kind
):
    other_hub = make_hub(mirror=True)
    for each in (hub, other_hub):
        each.add("org/model", MODEL)
    for path, content in MODEL.items():
        server.put(f"/{path}", content)
    hub.refuse(404, when="/resolve")
    mirror = other_hub if kind == "hub" else server
    async with Client() as client:
        locked = Manifest.from_json((await client.resolve("org/model")).to_json())
        assert read_tree(await client.download(locked, tmp_path, mirrors=mirror.url)) == MODEL


def test_the_mirror_of_one_file_on_the_hub_names_that_file(hub, server, tmp_path):
    url = hub.file_url(hub.add("org/model", MODEL), WEIGHTS)
    hub.refuse(404, when="/resolve")
    mirror = server.put("/copy.bin", MODEL[WEIGHTS])
    assert sync.fetch(url, tmp_path, mirrors=mirror).read_bytes() == MODEL[WEIGHTS]


@pytest.mark.parametrize("source", ["new", "new/notes"])
def test_an_outdated_file_is_not_its_own_mirror(source, tmp_path):
    write_tree(tmp_path, {"new/notes": b"new", "shared/notes": b"old"})
    shared = tmp_path / "shared"

    sync.prefetch(tmp_path / source, shared, mirrors=shared, prefer_mirrors=True)

    assert read_tree(shared) == {"notes": b"new"}


def test_a_mirror_with_the_name_of_a_listed_file_is_that_file(server, tmp_path):
    mirror = server.put("/copies/a.bin", b"a")

    [path] = sync.prefetch([f"{server.url}/gone/a.bin"], tmp_path, mirrors=mirror)

    assert path.read_bytes() == b"a"


def test_a_mirror_that_once_stood_in_does_not_hide_a_change_of_the_source(make_server, tmp_path):
    source, mirror = make_server(), make_server()
    url, mirrors = source.put("a.txt", b"old"), [mirror.put("a.txt", b"old")]
    refusal = source.refuse(404)
    assert sync.fetch(url, tmp_path, mirrors=mirrors).read_bytes() == b"old"
    refusal.remove()
    source.put("a.txt", b"new")
    assert sync.fetch(url, tmp_path, mirrors=mirrors).read_bytes() == b"new"
