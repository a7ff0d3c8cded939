from pathlib import Path

import pytest

from aioresilient._model.location import (
    BaseMirror,
    BucketLocation,
    HttpLocation,
    HubMirror,
    LocalLocation,
    RepoLocation,
    parse_mirror,
    parse_source,
)
from aioresilient.errors import ManifestError

HUB = "https://huggingface.co"
COMMIT = "0123456789abcdef" * 2 + "01234567"


def model(revision="main", path=""):
    return RepoLocation("model", "org/name", revision, path)


ON_THE_HUB = {
    "org/name": model(),
    " org/name/\n": model(),
    "org/name.git": model(),
    f"{HUB}/org/name.git": model(),
    "git@hf.co:datasets/org/name.git": RepoLocation("dataset", "org/name"),
    "gpt2": RepoLocation("model", "gpt2"),
    "org/name@v1": model("v1"),
    "org/name/onnx/a@2x.png": model(path="onnx/a@2x.png"),
    "datasets/org/name": RepoLocation("dataset", "org/name"),
    "hf://org/name": model(),
    "HF://models/org/name": model(),
    "hf://org/name/100% a#b?.txt": model(path="100% a#b?.txt"),
    f"hf://org/name@{COMMIT.upper()}": model(COMMIT),
    "hf://org/name@feature%2Fx/dir/": model("feature/x", "dir"),
    "hf://org/name@refs/pr/7/config.json": model("refs/pr/7", "config.json"),
    "hf://datasets/org/name@refs/convert/parquet/en": RepoLocation(
        "dataset", "org/name", "refs/convert/parquet", "en"
    ),
    "hf://spaces/org/name@v1/app.py": RepoLocation("space", "org/name", "v1", "app.py"),
    "huggingface.co/org/name": model(),
    "https://hf.co/org/name/": model(),
    "HTTPS://www.HuggingFace.co:443/org/name?library=transformers#usage": model(),
    f"{HUB}/org/name/tree/main": model(),
    f"{HUB}/org/name/tree/refs%2Fpr%2F7/onnx": model("refs/pr/7", "onnx"),
    f"{HUB}/org/name/blob/v1/a%20b%2520.txt": model("v1", "a b%20.txt"),
    f"{HUB}/org/name/resolve/main/a.bin?download=true": model(path="a.bin"),
    f"{HUB}/org/name/commit/{COMMIT}": model(COMMIT),
    f"{HUB}/gpt2/resolve/main/config.json": RepoLocation("model", "gpt2", path="config.json"),
    f"{HUB}/gpt2/tree/main": RepoLocation("model", "gpt2"),
    f"{HUB}/org/name-v1.gguf": RepoLocation("model", "org/name-v1.gguf"),
    f"{HUB}/datasets/org/name/tree/main/data": RepoLocation("dataset", "org/name", path="data"),
}
ELSEWHERE = {
    "https://files.example/org/name": HttpLocation("https://files.example/org/name"),
    "HTTP://[::1]:8000/A%20b?x=1": HttpLocation("http://[::1]:8000/A%20b?x=1"),
    f"{HUB}/api/models/org/name": HttpLocation(f"{HUB}/api/models/org/name"),
    f"{HUB}.files.example/org/name": HttpLocation(f"{HUB}.files.example/org/name"),
    f"{HUB}@files.example/org/name": HttpLocation(f"{HUB}@files.example/org/name"),
    "S3://bucket/a b?#%": BucketLocation("s3://bucket/a b?#%"),
    "gs://bucket": BucketLocation("gs://bucket"),
    "az://container/prefix/": BucketLocation("az://container/prefix/"),
    "file:///mnt/a%20b": LocalLocation("/mnt/a b"),
    Path("org/name"): LocalLocation("org/name"),
    **{path: LocalLocation(path) for path in ("/mnt/a", "./org/name", "../a", "~/a", ".")},
}


@pytest.mark.parametrize(("text", "source"), (ON_THE_HUB | ELSEWHERE).items())
def test_each_spelling_names_its_source(text, source):
    assert parse_source(text, endpoint=HUB) == source


def test_a_hub_source_prints_as_text_that_names_it():
    for source in ON_THE_HUB.values():
        assert parse_source(str(source), endpoint=HUB) == source


def test_a_hub_source_knows_its_places():
    source = RepoLocation("dataset", "org/name", COMMIT)
    assert (source.folder, source.name, source.pinned) == ("datasets--org--name", "name", True)
    assert (source.api_path, source.url_path) == ("api/datasets/org/name", "datasets/org/name")
    assert (model().url_path, model(COMMIT[:7]).pinned) == ("org/name", False)


def test_a_private_endpoints_pages_are_on_the_hub_but_its_other_urls_are_not():
    endpoint = "https://corp.example/hub/"
    assert parse_source(f"{endpoint}org/name/tree/v1", endpoint=endpoint) == model("v1")
    assert parse_source(f"{endpoint}org/name", endpoint=endpoint) == model()
    assert parse_source(f"{endpoint}org/name.git", endpoint=endpoint) == model()
    for url in (f"{endpoint}files/a.bin", "https://corp.example/org/name"):
        assert parse_source(url, endpoint=endpoint) == HttpLocation(url)


@pytest.mark.parametrize(
    ("text", "path"),
    [("org/name", ""), ("org/name@a%2Fb/c", "c"), (f"{HUB}/org/name/tree/a/b/c", "c")],
)
def test_a_revision_may_be_given_apart(text, path):
    assert parse_source(text, revision="a/b", endpoint=HUB) == model("a/b", path)


def test_two_revisions_must_agree():
    with pytest.raises(ManifestError, match="two revisions"):
        parse_source("org/name@v1", revision="v2", endpoint=HUB)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (" ", "is empty"),
        ("my models/name", "starts with ./ or /"),
        ("org/a--b", "not a repository's name"),
        ("org/..", "not a repository's name"),
        ("hf://", "not a repository's name"),
        ("hf://buckets/org/name/a.bin", "storage buckets are not repositories"),
        ("org/name@", "the revision '' cannot be used"),
        ("org/name@..%2F..", "must not have '..'"),
        ("org/name/a/../../b", "must not have '..'"),
        (f"{HUB}/org/name/blob/main/%2E%2E/a", "must not have '..'"),
        (f"{HUB}/org/name/discussions/3", "repository's own URL"),
        ("ftp://user:secret@files.example/a", "use an http://"),
        ("https://user:secret@/a", "no valid host"),
        ("https://files.example:99999/a?token=secret", "no valid host"),
        ("https://files.example/a\r\nb", "control character"),
        ("s3:///key", "names no valid bucket"),
        ("file://server/a", "not on this machine"),
        ("./a\0", "NUL"),
    ],
)
def test_a_source_that_names_nothing_is_refused_with_the_cause(text, complaint):
    with pytest.raises(ManifestError) as caught:
        parse_source(text, endpoint=HUB)
    assert complaint in str(caught.value)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "mirror"),
    [
        ("https://mirror.example/", HubMirror("https://mirror.example")),
        ("hf+https://corp.example/hub/", HubMirror("https://corp.example/hub")),
        ("https://files.example/model", BaseMirror("https://files.example/model")),
        ("s3://bucket", BaseMirror("s3://bucket")),
        ("models/name", BaseMirror("models/name")),
        ("file:///mnt/name", BaseMirror("/mnt/name")),
        (Path("/mnt/name"), BaseMirror("/mnt/name")),
    ],
)
def test_each_spelling_names_its_mirror(text, mirror):
    assert parse_mirror(text) == mirror
