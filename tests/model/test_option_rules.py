"""No option is ignored in silence: each has a row in the table, and each rule is reached."""

import asyncio
import inspect
import json
import logging

import click
import pytest

import aioresilient
from aioresilient import Client, Manifest, sync
from aioresilient._api import options
from aioresilient._cli.app import _app, run_command
from aioresilient._model.option_rules import RULES
from aioresilient.integrations import ray
from tests.support.data import sha256
from tests.support.models import write_tree

FILES = {"config.json": b"{}", "onnx/model.onnx": b"onnx"}


def command_line_options():
    context = click.Context(_app)
    commands = [_app.get_command(context, name) for name in _app.list_commands(context)]
    return {p.name for c in commands for p in c.params if isinstance(p, click.Option)}


def library_options():
    tables = [value for name, value in vars(options).items() if name.endswith("Options")]
    names = {name for table in (*tables, ray.ClusterOptions) for name in table.__annotations__}
    for call in (Client, aioresilient.prefetch, aioresilient.fetch, aioresilient.start_prefetch):
        parameters = inspect.signature(call).parameters.values()
        names |= {p.name for p in parameters if p.kind == p.KEYWORD_ONLY}
    return names


def test_every_option_has_a_row_and_every_row_an_option():
    assert set(RULES) == command_line_options() | library_options(), (
        "say in _model/option_rules.py when the option has no effect"
    )


@pytest.fixture
def sources(hub, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    repo = hub.add("org/model", FILES)
    url = server.put("/a.txt", b"a")
    write_tree(tmp_path, {"folder/a.txt": b"a", "SUMS": f"{sha256(b'{}')}  config.json".encode()})
    (tmp_path / "own.json").write_text(json.dumps({"files": [{"path": "a.txt", "url": url}]}))
    with Client() as client:
        (tmp_path / "hub.json").write_text(asyncio.run(client.resolve("org/model")).to_json())
    return {"url": url, "hub": hub.url, "token": hub.token, "commit": repo.sha}


@pytest.fixture
def command(sources, capfd):
    def command(line):
        status = run_command(line.format(**sources).split())
        out, err = capfd.readouterr()
        events = [json.loads(row) for row in out.splitlines() if row.startswith('{"event"')]
        said = [row for row in err.splitlines() if row.startswith(("warning: ", "error: "))]
        return status, said + [e["message"] for e in events if e["event"] == "warning"]

    return command


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("get --manifest hub.json --to out --revision main", "--revision 'main' is ignored"),
        ("get {url} --revision v2", "--revision 'v2' is ignored"),
        (
            "get {hub}/org/model/resolve/main/ --checksums SUMS --to out --revision v2",
            "--revision 'v2' is ignored",
        ),
        ("get ./folder --to out --repo-type dataset", "--repo-type is ignored"),
        ("get {url} --token {token}", "--token is ignored"),
        ("get --manifest own.json --to out --token {token}", "--token is ignored"),
        ("get {url} --cache-dir cache", "--cache-dir is ignored"),
        ("get {url} --cache-dir cache --json", "--cache-dir is ignored"),
        ("lock --manifest hub.json --cache-dir cache", "--cache-dir is ignored"),
        ("get org/model --dry-run --fresh", "--fresh is ignored: --dry-run removes nothing"),
        ("get org/model --dry-run --max-rate 1M", "--max-rate is ignored"),
        ("get org/model --dry-run --mirror ./folder", "--mirror is ignored"),
        ("verify ./folder --to folder --max-rate 1M", "--max-rate is ignored"),
        ("get org/model --resume-download", "--resume-download is ignored"),
        ("get org/model --local-dir-use-symlinks True", "--local-dir-use-symlinks is ignored"),
        ("get org/model --format agent", "--format 'agent' is ignored"),
        ("get org/model --format human --json", "--format 'human' is ignored"),
        ("lock org/model --json", "--json is ignored"),
        ("lock --check hub.json --hash", "--hash is ignored"),
        ("get org/model --prefer-mirrors", "--prefer-mirrors is ignored: there is no mirror"),
        ("get org/model --dry-run --keep-going", "--keep-going is ignored"),
        ("get org/model --header A:b", "--header is ignored"),
        ("lock org/model --format json", "--format is ignored"),
        ("get org/model --exclude *.bin", "exclude pattern '*.bin' matches no file of org/model"),
        ("get org/model --exclude onnx", "did you mean 'onnx/'?"),
        ("lock org/model --exclude model.onnx", "did you mean '*/model.onnx'?"),
        ("get org/model --include *.json --include *.txt", "include pattern '*.txt' matches no"),
        ("verify org/model --repair --exclude *.bin", "'*.bin' matches no file"),
        ("get org/model --to a --local-dir b", "--to is given 2 times; the last one is used"),
        ("get org/model --revision=v9 --revision {commit}", "--revision is given 2 times"),
        ("get org/model --token hf_old --token {token}", "--token is given 2 times"),
        ("clean --cache-dir a --cache-dir folder", "--cache-dir is given 2 times"),
        ("clean typo", "typo does not exist"),
    ],
)
def test_an_option_without_effect_gives_one_warning(command, sources, line, says):
    status, [warning] = command(line)

    assert status == 0
    assert says in warning
    assert sources["token"] not in warning


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("get org/model --ray auto --dry-run", "--ray cannot be combined with --dry-run"),
        ("get org/model --ray auto --keep-going", "--keep-going cannot be combined with --ray"),
        ("get org/model --ray-label a=b", "--ray-label needs --ray"),
        ("get org/model --weights onnx --weights gguf", "--weights takes one value"),
        ("get {url} --checksums a --checksums b", "--checksums takes one value"),
        ("get {url} --sha256 aa --sha256 bb", "--sha256 takes one value"),
        ("get {url} {url}.old --sha256 " + sha256(b"a"), "there are several sources"),
    ],
)
def test_a_combination_that_cannot_work_is_refused(command, hub, line, says):
    hub.reset()

    status, [error] = command(line)

    assert (status, hub.requests) == (2, [])
    assert says in error


@pytest.mark.parametrize(
    "line",
    [
        "get org/model --revision main --repo-type model --token {token} --cache-dir cache --fresh",
        "get {url} org/model --to out --revision main --token {token} --cache-dir cache",
        "get --manifest hub.json --to out --token {token} --cache-dir cache",
        "get org/model --to out --to out -q -q --include *.json --exclude onnx/",
        "verify org/model --repair --max-rate 10M --mirror {hub} --format human",
    ],
)
def test_options_that_apply_give_no_warning(command, line):
    assert command(line) == (0, [])


def test_a_quiet_clean_prints_nothing(capfd):
    assert (run_command(["clean", "-q"]), *capfd.readouterr()) == (0, "", "")


@pytest.mark.parametrize(
    ("call", "source", "given", "says"),
    [
        (sync.prefetch, "{url}", {"revision": "v2"}, "revision 'v2' is ignored"),
        (sync.prefetch, "./folder", {"cache_dir": "cache"}, "cache_dir is ignored"),
        (sync.prefetch, "org/model", {"exclude": "*.bin"}, "'*.bin' matches no file"),
        (sync.fetch, "{url}", {"token": "hf_x"}, "token is ignored"),
        (sync.fetch, "./folder/a.txt", {"headers": {"A": "b"}}, "headers is ignored"),
        (sync.fetch, "org/model/config.json", {"headers": {"A": "b"}}, "headers is ignored"),
    ],
)
def test_the_library_follows_the_same_rules(sources, caplog, call, source, given, says):
    call(source.format(**sources), "out", **given)

    [(logger, level, message)] = caplog.record_tuples
    assert (logger, level) == ("aioresilient", logging.WARNING)
    assert says in message


def test_a_token_applies_to_a_manifest_with_one_file_on_the_hub(sources, caplog):
    on_hub = "{hub}/org/model/resolve/main/config.json".format(**sources)
    files = [{"path": "a", "url": sources["url"]}, {"path": "b", "url": on_hub}]

    sync.prefetch(Manifest.from_json(json.dumps({"files": files})), "out", token=sources["token"])

    assert caplog.messages == []
