"""Exit 0 means that the destination holds what was asked for, and that no user's file is harmed.

Random commands run against a Hub that changes, a cache and a folder. The model is simple: every
content is unique, so a file's bytes tell whether it is the user's or some commit's.
"""

import contextlib
import fnmatch
import io
import itertools
import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run_machine

from aioresilient import Manifest
from aioresilient._cli.app import run_command
from aioresilient.testing import max_attempts, no_waits
from tests.support.data import KiB, read_tree
from tests.support.models import write_tree

PATHS = ["config.json", "README.md", "model.safetensors", "shard-1.safetensors", "onnx/a.json"]
MINE = b"the user's"
NO_HUB = ("offline", "outage")
paths = st.sampled_from(PATHS)
patterns = st.sampled_from(["*", "*", "*.json"])
numbers = st.integers(0, 9)
serial = itertools.count()


def command(*arguments):
    """The exit status and standard output."""
    out = io.TextIOWrapper(io.BytesIO())
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(io.StringIO()):
        status = run_command([str(argument) for argument in arguments])
    return status, out.buffer.getvalue()


def events(*arguments):
    status, out = command(*arguments, "--json", "--quiet")
    return status, [json.loads(line) for line in out.splitlines()]


def field(reported, event, name, **where):
    return [e[name] for e in reported if e["event"] == event and where.items() <= e.items()]


class Destinations(RuleBasedStateMachine):
    def __init__(self, hub, base):
        super().__init__()
        self.hub, self.base = hub, Path(tempfile.mkdtemp(dir=base))
        self.folder, self.cache = self.base / "model", self.base / "cache"
        self.patch = pytest.MonkeyPatch()
        self.patch.setenv("HF_HUB_CACHE", str(self.cache))
        self.patch.chdir(self.base)
        self.repo = hub.add("org/model", {path: self.content(path) for path in PATHS[:3]})
        self.locks = []
        self.trouble = None

    def teardown(self):
        self.set_trouble(None)
        self.patch.undo()

    def content(self, path):
        """Versions of a file have one size. The first weights are large enough for a journal."""
        return (b"%08d" % next(serial)).ljust(260 * KiB if path == PATHS[2] else 20)

    def files_at(self, commit, pattern="*"):
        files = self.repo.commits[commit].items()
        return {path: file.content for path, file in files if fnmatch.fnmatch(path, pattern)}

    def on_disk(self):
        return read_tree(self.folder)

    def stale(self, commit):
        files = self.on_disk().items()
        return {p for p, data in files if MINE not in data and p not in self.files_at(commit)}

    def choose(self, number):
        """A source's arguments and its commit: the branch, some commit, or a lock file."""
        if number < 5:
            return ["org/model"], self.repo.sha
        if number < 7 or not self.locks:
            commit = list(self.repo.commits)[number % len(self.repo.commits)]
            return ["org/model", "--revision", commit], commit
        lock, commit = self.locks[number % len(self.locks)]
        return ["--manifest", lock], commit

    def possible(self, source, commit):
        """Without the Hub, a branch stands for a commit that it once had."""
        unknown = self.trouble in NO_HUB and source == ["org/model"]
        return list(self.repo.commits) if unknown else [commit]

    # The world changes.

    @initialize(filled=st.booleans())
    def start(self, filled):
        if filled:
            self.get_into_folder(0, "*", delete=False)

    @rule(changes=st.dictionaries(st.sampled_from(PATHS[1:]), st.booleans(), min_size=1))
    def publish(self, changes):
        new = {path: self.content(path) for path, stays in changes.items() if stays}
        gone = {path: None for path in changes.keys() - new.keys() if path in self.repo.files}
        self.repo.commit(new | gone | ({PATHS[0]: self.content("")} if len(new) % 2 else {}))

    @rule(trouble=st.sampled_from([None, None, "offline", "weights refused", "outage"]))
    def set_trouble(self, trouble):
        self.trouble = trouble
        self.patch.setenv("HF_HUB_OFFLINE", str(int(trouble == "offline")))
        self.hub.unbend()
        self.hub.cdn.unbend()
        if trouble == "outage":
            self.hub.refuse(503)
        if trouble == "weights refused":
            self.hub.cdn.refuse(404)

    @rule(path=st.sampled_from([*PATHS, "notes.txt", "onnx/notes.txt"]))
    def user_writes(self, path):
        write_tree(self.folder, {path: MINE + self.content(path)[: -len(MINE)]})

    @rule(where=st.sampled_from(["model", "cache"]), number=numbers)
    def user_deletes(self, where, number):
        root = self.base / where
        found = root.rglob("*") if where == "cache" else map(root.joinpath, self.on_disk())
        files = sorted(path for path in found if path.is_file())
        if number == 9:
            shutil.rmtree(root, ignore_errors=True)
        elif files:
            files[number * len(files) // 9].unlink()

    # Commands.

    @rule(number=numbers, pattern=patterns, delete=st.booleans())
    def get_into_folder(self, number, pattern, delete):
        source, commit = self.choose(number)
        options = ["--to", self.folder, "--include", pattern, *["--delete"] * delete]
        before, possible = self.on_disk(), self.possible(source, commit)
        stale = {each: self.stale(each) for each in possible}

        status, reported = events("get", *source, *options)

        if status:
            assert self.trouble, reported
            self.check_no_harm(before, possible, pattern)
            return
        warned = any("--delete" in text for text in field(reported, "warning", "message"))
        assert (self.on_disk(), warned) in [
            (
                {path: data for path, data in before.items() if not (delete and path in old)}
                | self.files_at(each, pattern),
                bool(old) and not delete,
            )
            for each, old in stale.items()
        ]

    def check_no_harm(self, before, commits, pattern):
        """After a failure, each file is as it was, or is the one that was asked for."""
        after = self.on_disk()
        assert before.keys() <= after.keys()
        for path, data in after.items() - before.items():
            assert any(self.files_at(commit, pattern).get(path) == data for commit in commits)

    @precondition(lambda self: self.locks and self.folder.exists())
    @rule(number=numbers)
    def get_lock_into_current_folder(self, number):
        lock, commit = self.locks[number % len(self.locks)]
        before, wanted = self.on_disk(), self.files_at(commit)

        with contextlib.chdir(self.folder):
            status, reported = events("get", "--manifest", lock)

        if any(MINE in before.get(path, b"") for path in wanted):
            assert status == 2 or (status and self.trouble), reported
            assert self.on_disk() == before
        elif status:
            assert self.trouble, reported
            self.check_no_harm(before, [commit], "*")
        else:
            assert self.on_disk() == before | wanted

    @rule(number=st.integers(0, 6), pattern=patterns)
    def get_into_cache(self, number, pattern):
        source, commit = self.choose(number)

        status, reported = events("get", *source, "--include", pattern)

        if status:
            assert self.trouble, reported
            return
        [snapshot] = map(Path, field(reported, "result", "path"))
        assert snapshot.name in self.possible(source, commit)
        held = read_tree(snapshot).items()
        assert held <= self.files_at(snapshot.name).items()
        if not any("listing" in text for text in field(reported, "warning", "message")):
            assert held >= self.files_at(snapshot.name, pattern).items()

    @rule()
    def lock(self):
        status, out = command("lock", "org/model")
        if status:
            assert self.trouble in NO_HUB
            return
        manifest, lock = json.loads(out), self.base / f"{len(self.locks)}.lock.json"
        commit = Manifest.from_json(out).source.rpartition("@")[2]
        assert commit in self.possible(["org/model"], self.repo.sha)
        assert {file["path"] for file in manifest["files"]} == self.files_at(commit).keys()
        lock.write_bytes(out)
        self.locks.append((lock, commit))

    @precondition(lambda self: not self.trouble)
    @rule(number=numbers, verb=st.sampled_from([["verify"], ["get", "--dry-run"]]))
    def check_folder(self, number, verb):
        source, commit = self.choose(number)
        before, wanted = self.on_disk(), self.files_at(commit)
        expected = {
            "missing": wanted.keys() - before.keys(),
            "wrong": {path for path, data in wanted.items() if before.get(path, data) != data},
            "stale": self.stale(commit),
        }

        status, reported = events(*verb, *source, "--to", self.folder)

        assert {s: set(field(reported, "file", "path", state=s)) for s in expected} == expected
        assert status == (5 if verb == ["verify"] and any(expected.values()) else 0)
        assert self.on_disk() == before

    @precondition(lambda self: not self.trouble)
    @rule(number=numbers, delete=st.booleans())
    def repair_folder(self, number, delete):
        source, commit = self.choose(number)
        before, stale = self.on_disk(), self.stale(commit)

        status, _ = events(
            "verify", *source, "--to", self.folder, "--repair", *["--delete"] * delete
        )

        assert status == (5 if stale and not delete else 0)
        kept = {path: data for path, data in before.items() if not (delete and path in stale)}
        assert self.on_disk() == kept | self.files_at(commit)

    @rule()
    def clean(self):
        before = self.on_disk(), read_tree(self.cache)
        assert command("clean", self.folder, self.cache)[0] == 0
        assert self.on_disk() == before[0]
        finished = {path for path in before[1] if "/.aioresilient/" not in path}
        assert finished <= read_tree(self.cache).keys()


def test_every_success_leaves_what_was_asked_for(hub, tmp_path):
    examples = int(os.environ.get("STATEFUL_EXAMPLES", "25"))
    with max_attempts(2), no_waits():  # Or each command would sit out the outage.
        run_machine(
            lambda: Destinations(hub, tmp_path),
            settings=settings(max_examples=examples, stateful_step_count=30),
        )
