"""The story of docs/fleet.md, on a real model: pin, mirror, fill, run and evict."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import scan_cache_dir

from tests.support import models
from tests.support.data import read_tree
from tests.support.environment import dead_url
from tests.support.locks import lock_of
from tests.support.object_store import store  # noqa: F401 (a fixture)
from tests.support.processes import run_cli

PAGE = Path(__file__).parents[2] / "docs" / "fleet.md"
MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SERVE = f"""
from transformers import AutoModel, AutoTokenizer

tokens = AutoTokenizer.from_pretrained("{MODEL}")("hello", return_tensors="pt")
print(AutoModel.from_pretrained("{MODEL}")(**tokens).last_hidden_state.shape[-1])
"""


@pytest.mark.real_hub
@pytest.mark.usefixtures("store")
def test_a_fleet_serves_a_pinned_model_while_the_hub_is_down(tmp_path, monkeypatch):
    def command(*arguments, **variables):
        done = run_cli(*arguments, cwd=tmp_path, env=variables, timeout=170)
        assert done.returncode == 0, done.stderr
        assert "warning:" not in done.stderr
        return done.stdout

    def fill(node, *options):
        out = command("get", "--manifest", "m.lock", "--to-cache", "--json", *options, HF_HOME=node)
        events = list(map(json.loads, out.splitlines()))
        assert "warning" not in {event["event"] for event in events}, events
        return events[-1]

    pytest.importorskip("torch")
    first, second = tmp_path / "first", tmp_path / "second"
    (tmp_path / "m.lock").write_text(command("lock", MODEL, "--weights", "safetensors"))
    command("lock", "--check", "m.lock")
    command("put", "--manifest", "m.lock", f"s3://bucket/{MODEL}/")

    monkeypatch.setenv("HF_ENDPOINT", dead_url())  # A lock's files follow it.
    monkeypatch.setenv("AIORESILIENT_MIRRORS", "s3://bucket/{repo}")
    monkeypatch.setenv("AIORESILIENT_PREFER_MIRRORS", "1")
    cold, hit, copied = fill(first), fill(first), fill(second, "--mirror", first)

    size = cold["bytes_total"]
    assert (cold["bytes_by_source"], cold["retries"]) == ({"s3://bucket": size}, 0)
    assert (hit["bytes_fetched"], hit["bytes_reused"]) == (0, size)
    assert copied["bytes_by_source"] == {str(first): size}

    command("clean", "--max-size", "1G", "--older-than", "0s", "--keep", "m.lock", HF_HOME=second)
    served = command("run", "--", sys.executable, "-c", SERVE, HF_HOME=second, HF_HUB_OFFLINE=1)
    assert served == "384\n"
    [repo] = scan_cache_dir(second / "hub").repos
    assert repo.refs["main"].commit_hash == cold["commit"]  # So `hf cache prune` keeps it.

    command("clean", "--max-size", "1M", HF_HOME=second)
    scan = scan_cache_dir(second / "hub")
    assert (scan.repos, scan.warnings) == (frozenset(), [])


def init_container():
    yaml = pytest.importorskip("yaml")
    [container] = yaml.safe_load(example("yaml", "apiVersion"))["spec"]["initContainers"]
    exports = "".join(f"export {each['name']}='{each['value']}'\n" for each in container["env"])
    return [*container["command"], exports + container["args"][0]]


def prologue():
    return ["sh", "-c", example("sh", "#!/bin/sh")]


def example(language, start):
    return re.search(rf"```{language}\n({start}.*?)```", PAGE.read_text(), re.DOTALL)[1]


@pytest.mark.parametrize("script", [init_container, prologue])
def test_the_pages_script_fills_the_cache(script, hub, store, tmp_path):  # noqa: F811
    repo = hub.add("org/model", models.MODEL)
    (tmp_path / "model.lock.json").write_text(lock_of("org/model").to_json())
    hub.stop()
    for path, content in models.MODEL.items():
        store.write(f"org/model/{path}", content)
    *shell, text = script()
    text = re.sub(r"/cache|/local/huggingface", "cache", text).replace("//models/", "//bucket/")
    text = re.sub(r"/lock/|/etc/slurm/|/opt/aioresilient/", "./", text)
    text = re.sub(r"aioresilient (?=clean|get)", f"{sys.executable} -m aioresilient ", text)

    done = subprocess.run([*shell, text], cwd=tmp_path, capture_output=True, text=True)

    assert (done.returncode, "warning" in done.stderr) == (0, False), done.stderr
    assert read_tree(tmp_path / "cache/models--org--model/snapshots" / repo.sha) == models.MODEL
