"""Revisions, listings and the Hub's refusals."""

import json

import huggingface_hub
import pytest

from aioresilient._model.location import RepoLocation
from aioresilient._model.tree import entries_of, tree_from_json, tree_to_json
from aioresilient._sources import hub as api
from aioresilient.errors import AccessDeniedError, ManifestError, NotFoundError
from tests.support.http_client import get, read, reader_of

pytestmark = pytest.mark.one_loop("uvloop")

FILES = {"config.json": b"{}", "a b/#?%é.txt": b"text", "empty": b"", "w/model.bin": b"weights"}
MODEL = RepoLocation("model", "org/model")
FILE = {"type": "file", "path": "a", "size": 1, "oid": "0" * 40}


@pytest.fixture
def resolve(session, hub):
    async def resolve(source=MODEL, token=None):
        credentials = {hub.url: {"Authorization": f"Bearer {token}"}} if token else {}

        async def ask(url):
            return await get(session, url, credentials, hub=True)

        # Without the siblings, which most of these listings were not made to match.
        commit = (await api.revision_of(ask, hub.url, source)).commit
        return commit, await api.tree_of(ask, hub.url, source, api.Revision(commit))

    return resolve


def list_as(hub, items):
    hub.add("org/model", FILES)
    hub.refuse(200, body=json.dumps(items).encode(), when="/tree/")


@pytest.mark.parametrize("kind", ["model", "dataset", "space"])
async def test_every_listed_file_can_be_read_and_matches_its_digest(session, hub, resolve, kind):
    repo, source = hub.add("org/x", {}, type=kind), RepoLocation(kind, "org/x", "refs/pr/1")
    sha = repo.commit(FILES, branch="refs/pr/1")
    hub.page_size = 2
    commit, tree = await resolve(source)
    assert (commit, set(tree)) == (sha, set(FILES))
    for entry in entries_of(tree, api.files_url(hub.url, source, commit)):
        content = (await read(reader_of(session, entry.urls[0])))[3]
        (hasher := entry.digest.hasher(entry.size)).update(content)
        assert (content, entry.size) == (FILES[entry.path], len(content))
        assert hasher.hexdigest() == entry.digest.hex == repo.commits[sha][entry.path].etag


@pytest.mark.recent_hub
async def test_the_tree_file_is_that_of_huggingface_hub(hub, hub_cache, resolve):
    hub.add("org/model", FILES)
    commit, tree = await resolve()
    huggingface_hub.snapshot_download("org/model", endpoint=hub.url, cache_dir=hub_cache)
    theirs = (hub_cache / MODEL.folder / "trees" / f"{commit}.json").read_bytes()
    assert tree_from_json(theirs) == tree
    assert json.loads(tree_to_json(tree)) == json.loads(theirs)


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"[]",
        b'{"format_version": 1, "files": {"a": {"si',
        b'{"format_version": 2, "files": {}}',
        b'{"format_version": 1, "files": []}',
        tree_to_json({"a": None}),
        tree_to_json({"../a": {"size": 1, "blob_id": "0" * 40}}),
        tree_to_json({"a": {"size": 1, "blob_id": "../" + "0" * 37}}),
        tree_to_json({"a": {"size": 1, "blob_id": "0" * 40, "lfs_sha256": "0" * 40}}),
        tree_to_json({"a": {"size": True, "blob_id": "0" * 40}}),
    ],
)
def test_a_bad_tree_file_is_no_tree(data):
    assert tree_from_json(data) is None


async def test_paging_stays_on_the_mirror(hub, server, resolve):
    def name_upstream(request, reply):
        if link := reply.headers.get("Link"):
            reply.headers["Link"] = '</x>; rel="prev", ' + link.replace(hub.url, f"{server.url}/up")

    hub.add("org/model", FILES)
    hub.page_size = 1
    hub.bend(name_upstream)
    assert set((await resolve())[1]) == set(FILES)
    assert not server.requests


async def test_pages_that_loop_are_refused(hub, resolve):
    list_as(hub, [])
    hub.bend(headers={"Link": "<?cursor=1>; rel=next"})
    with pytest.raises(ManifestError, match="goes round in circles"):
        await resolve()


async def test_too_many_files_are_refused(hub, resolve, monkeypatch):
    monkeypatch.setattr(api, "MAX_FILES", 3)
    hub.add("org/model", FILES)
    with pytest.raises(ManifestError, match="limit of 3 files"):
        await resolve()


@pytest.mark.parametrize(
    ("items", "words"),
    [
        ({"error": "no"}, "not a list"),
        ([7], "without a path"),
        ([{**FILE, "path": "../a"}], "cannot be used"),
        ([{**FILE, "path": "/a"}], "cannot be used"),
        ([FILE, FILE], "twice"),
        ([FILE, {**FILE, "path": "a/b"}], "both a file and a folder"),
        ([{**FILE, "oid": "../" * 13 + "a"}], "malformed digest"),
        ([{**FILE, "lfs": {"oid": "g" * 64}}], "malformed digest"),
        ([{**FILE, "lfs": []}], "malformed digest"),
        ([{**FILE, "size": -1}], "no valid size"),
    ],
)
async def test_a_bad_listing_is_refused(hub, resolve, items, words):
    list_as(hub, items)
    with pytest.raises(ManifestError, match=words):
        await resolve()


async def test_masked_digests_mean_a_gate(hub, resolve):
    list_as(hub, [{**FILE, "lfs": {"oid": "*" * 64, "size": 1}}])
    with pytest.raises(AccessDeniedError, match=f"gated; ask for access at {hub.url}/org/model"):
        await resolve()


async def test_a_masked_xet_hash_is_dropped(hub, resolve):
    list_as(hub, [{**FILE, "xetHash": "*" * 64}, {**FILE, "path": "b", "xetHash": "a" * 64}])
    assert [record.get("xet_hash") for record in (await resolve())[1].values()] == [None, "a" * 64]


async def test_a_login_page_is_named(hub, resolve):
    hub.refuse(200, {"Content-Type": "text/html"}, b"<html><title>Sign in</title>")
    with pytest.raises(
        ManifestError, match="revision/main answered with 'text/html' titled 'Sign in'"
    ):
        await resolve()


async def test_a_commit_must_be_a_hash(hub, resolve):
    hub.refuse(200, body=b'{"sha": "../../x"}')
    with pytest.raises(ManifestError, match="names no commit"):
        await resolve()


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize(
    ("source", "token", "kind", "words"),
    [
        (MODEL, "hf_wrong", AccessDeniedError, "refuses the token as invalid"),
        (RepoLocation("model", "org/off"), None, AccessDeniedError, "org/off has been disabled"),
        (
            RepoLocation("model", "org/own"),
            None,
            NotFoundError,
            "org/own does not exist .* or is private",
        ),
        (RepoLocation("dataset", "x"), "token", NotFoundError, "datasets/x does not exist"),
        (RepoLocation("model", "org/model", "a/b"), None, NotFoundError, "has no revision 'a/b'"),
    ],
)
async def test_refusals_of_a_repository(hub, resolve, mirror, source, token, kind, words):
    hub.mirror = mirror
    hub.add("org/model", FILES)
    hub.add("org/off", FILES, disabled=True)
    hub.add("org/own", FILES, private=True)
    with pytest.raises(kind, match=words):
        await resolve(source, token and getattr(hub, token, token))
    assert len(hub.requests) == 1


@pytest.mark.parametrize("mirror", [False, True])
async def test_refusals_of_a_file(session, hub, mirror):
    hub.mirror = mirror
    repo = hub.add("org/model", FILES, gated=True)

    async def open_as(token, path="w/model.bin"):
        credentials = {hub.url: {"Authorization": f"Bearer {token}"}} if token else {}
        await reader_of(session, hub.file_url(repo, path), credentials, locate=True).open((0, 1))

    with pytest.raises(AccessDeniedError, match=f"at {hub.url}/org/model, then set HF_TOKEN"):
        await open_as(None)
    with pytest.raises(AccessDeniedError, match=r"is gated.*wait for approval"):
        await open_as(hub.outsider_token)
    with pytest.raises(NotFoundError, match="org/model has no file 'no ne' at revision 'main'"):
        await open_as(hub.token, "no ne")
    hub.allowance_spent = True
    with pytest.raises(AccessDeniedError, match=r"allowance .* is spent"):
        await open_as(hub.token)
