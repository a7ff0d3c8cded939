import dataclasses
import hashlib
import json
import pickle
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aioresilient import Manifest
from aioresilient._model.digest import Digest
from aioresilient._model.entry import Entry
from aioresilient._model.json_text import parse_json
from aioresilient._model.paths import path_fault
from aioresilient._model.urls import join
from aioresilient.errors import ManifestError

# Users keep lock files for years. Never edit this sample: add another for a new version.
VERSION_1 = (Path(__file__).parent / "samples" / "manifest-v1.json").read_text("utf-8")
BASE = "https://files.example/model"


def of_a(algorithm):
    return Digest(algorithm, hashlib.new(algorithm, b"a").hexdigest())


def one_file(**fields):
    return json.dumps({"base": BASE, "files": [{"path": "a", **fields}]})


def test_a_version_1_manifest_opens():
    manifest = Manifest.from_json(VERSION_1)
    config, weights, notes, stream, vocab, old, new = manifest.files
    assert (manifest.name, manifest.size) == ("model", 5_000_000_002)
    assert manifest.source.startswith("hf://org/model@84a5")
    assert weights == Entry(
        path="weights/café #1.safetensors",
        urls=(
            f"{BASE}/weights/caf%C3%A9%20%231.safetensors",
            "s3://bucket/model/weights/café #1.safetensors",
        ),
        size=5_000_000_000,
        digest=of_a("sha256"),
    )
    assert stream == Entry(
        path="stream.bin", urls=("https://other.example/get?id=7",), version='"etag-1"', split=False
    )
    assert (notes.optional, notes.digest) == (True, of_a("md5"))
    assert vocab.urls == ("/mnt/shared/vocab.txt", "gs://bucket/vocab.txt")
    assert (vocab.digest, old.digest) == (of_a("sha512"), of_a("sha1"))
    for entry, content in ((config, b"{}"), (new, b"")):
        hasher = entry.digest.hasher(entry.size)
        hasher.update(content)
        assert hasher.hexdigest() == entry.digest.hex


def test_it_is_written_as_it_was_stored():
    assert Manifest.from_json(VERSION_1).to_json() == VERSION_1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_it_is_read_as_editors_save_it_and_people_type_it(encoding):
    digest = of_a("sha256").hex
    typed = (
        VERSION_1.replace(digest, f" {digest.upper()} ")
        .replace('"notes.txt"', '"./notes.txt"')
        .replace(f'"{BASE}"', f'" HTTPS{BASE[5:]}/ "')
        .replace("\n", " \r\n\r\n")
    )
    assert Manifest.from_json(typed.encode(encoding)) == Manifest.from_json(VERSION_1)


def test_a_name_under_a_base_is_enough():
    manifest = Manifest.from_json('\ufeff{"base": "/mnt", "files": ["a b"]}')
    assert manifest.files == (Entry(path="a b", urls=("/mnt/a b",)),)


@given(
    st.text('aé /.%#?"\\\n', min_size=1).filter(lambda path: not path_fault(path)),
    st.lists(st.sampled_from([BASE, f"{BASE}?id=1", "s3://bucket", "/", "./a", ""]), min_size=1),
)
def test_what_is_written_reads_back_the_same(path, bases):
    urls = tuple(join(base, path) for base in bases)
    manifest = Manifest([Entry(path=path, urls=urls), Entry(path="z", urls=(f"{BASE}/y",))])
    assert Manifest.from_json(manifest.to_json().encode()) == manifest


def test_no_secret_is_written_or_shown():
    url = "https://me:secret@files.example/a?X-Amz-Signature=secret"
    manifest = Manifest([Entry(path="a", urls=(url,))], source=url)
    assert "secret" not in manifest.to_json() + repr(manifest) + manifest._repr_html_()


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "not valid JSON at line 1"),
        ('{\n"files": [\n"a",]}', "not valid JSON at line 3"),
        ('{\n"name": "é"}'.encode("cp1252"), "not UTF-8 at line 2"),
        ("[]", "must be a JSON object"),
        ("{}", '"files" list is needed'),
        ('{"files": [], "files": []}', "'files' twice"),
        ('{"format_version": 2, "new": 1}', "upgrade aioresilient"),
        ('{"name": "../a", "files": []}', "manifest's name"),
        ('{"files": [1]}', "files[0], an object is needed"),
        ('{"files": ["a"]}', "files[0] ('a'), a \"url\" is needed"),
        (f'{{"files": [{{"url": "{BASE}/a.bin"}}]}}', '"path" is needed, such as "a.bin"'),
        ('{"base": "/", "files": ["a", "./a"]}', "listed twice"),
        ('{"base": "/", "files": ["a/b", "a"]}', "both a file and a folder"),
        ('{"base": "/", "files": ["../a"]}', "must not have '..'"),
        (one_file(sha265="0"), "'sha265' is unknown"),
        (one_file(sha256="z" * 64), "64 hex digits"),
        (one_file(sha256=""), "64 hex digits"),
        (one_file(sha1="0" * 40, md5="0" * 32), "keep the stronger"),
        (one_file(**{"git-sha1": "0" * 40}), "needs a size"),
        (one_file(size="1"), '"size" must be a whole number'),
        (one_file(size=True), '"size" must be a whole number'),
        (one_file(size=-1), "from 0 to"),
        (one_file(optional="false"), "true or false"),
        (one_file(urls=[f"{BASE}/a", "ftp://files.example/a"]), "cannot be read"),
        (one_file(urls=[f"{BASE}/a", f"{BASE}/a\nb"]), "control character"),
        (one_file(url=7), '"url" must be a URL'),
        ("[" * 100_000, "more than 64 levels"),
        ("9" * 5000, "too many digits"),
    ],
    ids=lambda value: ascii(value[-30:]),
)
def test_an_error_names_the_line_or_the_field(text, complaint):
    with pytest.raises(ManifestError) as caught:
        Manifest.from_json(text)
    assert complaint in str(caught.value)


@given(st.text('[]{}"\\a'), st.integers(63, 66))
def test_only_real_nesting_counts_towards_the_limit(text, depth):
    document = f"[{json.dumps(text)}, " * depth + "0" + "]" * depth
    if depth <= 64:
        assert parse_json(document, "it") == json.loads(document)
    else:
        with pytest.raises(ManifestError, match="nested"):
            parse_json(document, "it")


def test_a_reply_past_the_size_limit_is_refused():
    with pytest.raises(ManifestError, match="the reply is larger than the limit of 1 MiB"):
        parse_json(bytes(2**20 + 1), "the reply", max_bytes=2**20)


def test_a_manifest_is_an_immutable_value():
    manifest = Manifest.from_json(VERSION_1)
    with pytest.raises(dataclasses.FrozenInstanceError):
        manifest.files = ()
    assert {pickle.loads(pickle.dumps(manifest))} == {manifest}


def test_it_displays_briefly_and_names_stay_text():
    names = ["<img src=x>", *map(str, range(99))]
    manifest = Manifest.from_json(json.dumps({"name": "<b>", "base": BASE, "files": names}))
    assert repr(manifest) == "<Manifest <b>: 100 files, at least 0 bytes>"
    html = manifest._repr_html_()
    assert all(text in html for text in ("&lt;img src=x&gt;", "&lt;b&gt;", "and 75 more"))


@pytest.mark.parametrize(
    ("text", "says"),
    [('{"files": ["a",\n]}', "trailing comma"), ('// Mine.\n{"files": []}', "no comments")],
)
def test_the_usual_slips_in_json_are_named(text, says):
    with pytest.raises(ManifestError, match=says):
        Manifest.from_json(text)


def test_from_json_says_what_it_takes(tmp_path):
    with pytest.raises(TypeError, match="read_bytes"):
        Manifest.from_json(tmp_path)
