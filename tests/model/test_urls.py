from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aioresilient._model.urls import (
    file_name,
    join,
    origin_of,
    redact,
    without_secrets,
    without_signature,
)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:secret@host.example:8/a?id=secret#secret", "https://host.example:8/a"),
        ("https://me:sec@ret@host.example/a", "https://host.example/a"),
        ("https://me:sec/r?e#t@host.example/a", "https://host.example/a"),
        ("https://host.example/a@2x.png", "https://host.example/a@2x.png"),
        ("https://host.example/\x1b[2J", r"https://host.example/\x1b[2J"),
        ("s3://key:secret@bucket/a", "s3://bucket/a"),
        ("s3://bucket/a?b#c", "s3://bucket/a?b#c"),
        ("/mnt/a?b", "/mnt/a?b"),
    ],
)
def test_a_message_shows_no_password_or_query(url, shown):
    assert redact(url) == shown


@pytest.mark.parametrize(
    "query",
    [
        "X-Amz-Expires=60&X-Amz-Signature=1",
        "X-Goog-Credential=1",
        "sv=2024&sp=r&sig=1",
        "Expires=1&Policy=1&Signature=1&Key-Pair-Id=1",
        "__token__=exp=1~hmac=1",
        "access_token=1",
        "apiKey=1",
        "a=1;auth_key=1",
        "%74oken=1",
    ],
)
def test_a_query_that_grants_access_is_not_stored(query):
    assert without_secrets(f"https://me:pw@host.example/a?{query}#b") == "https://host.example/a"


@pytest.mark.parametrize(
    "url",
    ["https://host.example/get?id=7&author=me&versionId=3", "s3://bucket/a?token#b", "/a?token"],
)
def test_an_ordinary_query_or_key_is_stored(url):
    assert without_secrets(url) == url


@pytest.mark.parametrize(
    ("url", "origin"),
    [
        ("HTTPS://me@Host.Example:443/a", "https://host.example"),
        ("http://host.example:443?a", "http://host.example:443"),
        ("http://[::1]:80/", "http://[::1]"),
        ("http://[::80]/", "http://[::80]"),
        ("https://a.example#@b.example", "https://a.example"),
    ],
)
def test_an_origin_has_one_spelling(url, origin):
    assert origin_of(url) == origin


@given(st.text("aé /%20#?+;&", min_size=1))
def test_a_path_is_escaped_exactly_once_and_only_for_http(path):
    url = urlsplit(join("https://host.example/a%20b/?sig=1#top", path))
    assert (unquote(url.path), url.query, url.fragment) == (f"/a b/{path}", "sig=1", "")
    assert join("s3://bucket/a/", path) == f"s3://bucket/a/{path}"
    assert join("/", path) == f"/{path}"


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://host.example/a/b%20c.bin?x=/y", "b c.bin"),
        ("https://host.example/a/", "a"),
        ("https://host.example:8/", "host.example"),
        ("https://host.example/..%2F..%2Fa", "a"),
        ("https://host.example/%2E%2E", "host.example"),
        ("s3://bucket/a%20b?c", "a%20b?c"),
        ("/", "download"),
    ],
)
def test_a_url_gives_a_safe_file_name(url, name):
    assert file_name(url) == name


@pytest.mark.parametrize(
    ("query", "kept"),
    [
        ("X-Amz-Date=1&X-Amz-Credential=1&X-Amz-Signature=1&x-id=GetObject", ""),
        ("AWSAccessKeyId=1&Expires=1&Signature=1&response-content-type=a", ""),
        ("GoogleAccessId=1&Expires=1&Signature=1", ""),
        ("Expires=1&Policy=1&Signature=1&Key-Pair-Id=1", ""),
        ("sv=1&sp=r&st=1&se=1&sr=b&spr=https&skoid=1&skt=1&sig=1", ""),
        ("access_token=1", ""),
        ("versionId=3&X-Amz-Signature=1", "?versionId=3"),
        ("id=7&expires=1&sig=1", "?id=7"),
        ("key=part-1", "?key=part-1"),
        ("token=a&st=2", "?token=a&st=2"),
        ("id=7;expires=1", "?id=7;expires=1"),
    ],
)
def test_only_a_signature_is_left_out_of_what_tells_files_apart(query, kept):
    assert without_signature(f"https://me:pw@a.example/a?{query}#b") == f"https://a.example/a{kept}"
