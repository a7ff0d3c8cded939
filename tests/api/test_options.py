"""Options are checked where they are written, and no refusal repeats a secret."""

import pytest

from aioresilient import Client, start_prefetch, sync
from aioresilient._api.configure import parse_rate
from tests.support.data import read_tree
from tests.support.models import MODEL

ORIGIN = "https://files.invalid"


@pytest.mark.parametrize(
    ("text", "rate"),
    [
        ("50M", 50e6),
        (" 50 mb/s ", 50e6),
        ("1.5G", 1.5e9),
        ("512KiB", 512 * 1024),
        (".5Mi", 512 * 1024),
        ("2000", 2000),
        (2000, 2000),
    ],
)
def test_a_rate_is_read_as_people_write_it(text, rate):
    assert parse_rate(text) == rate


@pytest.mark.parametrize("text", ["", "fast", "50Mbit", "50Mbps", "-5M", "0", "1,5M", "9" * 400])
def test_a_rate_that_is_unclear_or_impossible_is_refused(text):
    with pytest.raises(ValueError, match="rate"):
        parse_rate(text)


@pytest.mark.parametrize(
    ("options", "error", "advice"),
    [
        ({"connections": 0}, ValueError, "at least 1"),
        ({"connections": "8"}, TypeError, "whole number"),
        ({"max_rate": float("nan")}, ValueError, "max_rate"),
        ({"retry": 3}, TypeError, "Retry"),
        ({"transport": object()}, TypeError, "function that makes"),
        ({"endpoint": "hub.invalid"}, ValueError, "URL such as"),
        ({"endpoint": f"{ORIGIN}?token=SECRET"}, ValueError, "no query"),
        ({"token": b"SECRET"}, TypeError, "text"),
        ({"token": "SECRET\nX-Other: 1"}, ValueError, "copy it again"),
        ({"headers": {"Authorization": "SECRET"}}, TypeError, "whom they are for"),
        ({"headers": {f"{ORIGIN}/mine?key=SECRET": {"A": "b"}}}, ValueError, "all of a host"),
        ({"headers": {ORIGIN: {"Authorization: SECRET": ""}}}, ValueError, "no colon"),
        ({"headers": {ORIGIN: {"X-Key": "SECRET\r\nX-Other: 1"}}}, ValueError, "one line"),
        ({"headers": {ORIGIN: {"X-Key": b"SECRET"}}}, TypeError, "text"),
        ({"headers": {ORIGIN: {"range": "bytes=0-1"}}}, ValueError, "leave it out"),
        ({"buckets": {"secret_access_key": "SECRET"}}, TypeError, "whom they are for"),
        ({"buckets": {"s3://name/prefix": {}}}, ValueError, "all of a host or bucket"),
    ],
)
def test_a_client_refuses_nonsense_when_it_is_made(options, error, advice):
    with pytest.raises(error, match=advice) as caught:
        Client(**options)
    assert "SECRET" not in str(caught.value)


async def awaited_listener(progress):
    """A callback that would never run."""


@pytest.mark.parametrize(
    ("options", "error", "advice"),
    [
        ({"local_dir": "x"}, TypeError, "use to="),
        ({"allow_patterns": "*.json"}, TypeError, "use include="),
        ({"repo_type": "dataset"}, TypeError, "datasets/org/name"),
        ({"connections": 4}, TypeError, r"Client\(connections="),
        ({"includes": "*.json"}, TypeError, "use one of .*include,"),
        ({"include": [1]}, TypeError, "include must be text"),
        ({"revision": 1}, TypeError, "revision must be text"),
        ({"to": ""}, ValueError, "to is empty"),
        ({"timeout": -1}, ValueError, "timeout"),
        ({"progress": "yes"}, TypeError, "function"),
        ({"progress": awaited_listener}, TypeError, "not async def"),
        ({"max_rate": "fast"}, ValueError, "50M"),
    ],
)
def test_a_call_refuses_nonsense_before_it_starts(hub, options, error, advice):
    with pytest.raises(error, match=advice):
        start_prefetch("org/model", **options)
    assert not hub.requests


@pytest.mark.parametrize("source", [None, b"org/model", {"org/model"}, ["org/model", 1]])
def test_a_source_of_another_type_is_refused(source):
    with pytest.raises(TypeError, match="a source must be text, a Path or a Manifest"):
        sync.prefetch(source)


@pytest.mark.parametrize("include", ["config.json", ["config.json"], {"config.json"}])
def test_a_lone_string_is_one_pattern(hub, include):
    hub.add("org/model", MODEL)
    folder = sync.prefetch("org/model", include=include, exclude="*.bin")
    assert list(read_tree(folder)) == ["config.json"]


def test_none_is_every_options_default(hub):
    hub.add("org/model", MODEL)
    names = "to revision include exclude weights mirrors checksums token cache_dir progress timeout"
    assert read_tree(sync.prefetch("org/model", **dict.fromkeys(names.split()))) == MODEL


def test_an_empty_include_is_warned_of(hub, caplog):
    hub.add("org/model", MODEL)
    assert read_tree(sync.prefetch("org/model", include=[])) == MODEL
    assert "include is empty" in caplog.text
