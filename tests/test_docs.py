"""The README and docs/ are true: their examples run, and their links lead somewhere.

A page's ```python blocks run in order, in one process, in an empty folder, against a loopback Hub.
They may use `await` at the top level. A fragment that cannot run is marked ```py.
"""

import dataclasses
import importlib
import inspect
import json
import re
import textwrap
import typing
from pathlib import Path

import pytest

from tests.support.data import MiB, blob
from tests.support.environment import dead_url
from tests.support.processes import run_python

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
REPOSITORIES = ("org/model", "sentence-transformers/all-MiniLM-L6-v2")
FILES = {"config.json": "{}", "tokenizer.json": "{}", "model.safetensors": blob(MiB)}
FENCE = re.compile(r"^( *)```(\w*)[^\n]*\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
INTEGRATIONS = ("flashinfer", "huggingface_hub", "opentelemetry", "ray", "transformers", "wandb")
PUBLIC_MODULES = [
    "aioresilient",
    *(f"aioresilient.{name}" for name in ("errors", "storage", "sync", "testing", "types")),
    *(f"aioresilient.integrations.{name}" for name in INTEGRATIONS),
]
MADE_BY_USERS = ("CircuitBreaker", "Client", "Manifest", "RateLimit", "RetryAfter", "RetryBudget")

RUNNER = """
    import ast, asyncio, json, sys

    names = {"__name__": "__main__"}
    with asyncio.Runner() as runner:
        for block in json.load(sys.stdin):
            code = compile(block, sys.argv[1], "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if coroutine := eval(code, names):
                runner.run(coroutine)
"""


def examples(page):
    """Each is padded with blank lines, so that a traceback gives the page's own line numbers."""
    text = page.read_text()
    return [
        "\n" * text.count("\n", 0, fence.start(3)) + textwrap.dedent(fence[3])
        for fence in FENCE.finditer(text)
        if fence[2] == "python"
    ]


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def name(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=name)
def test_the_examples_run(page, hub, tmp_path):
    for repository in REPOSITORIES:
        hub.add(repository, FILES)
    # An example that names a real host fails at this proxy, on this machine.
    fence = {"http_proxy": dead_url(), "https_proxy": dead_url(), "no_proxy": "127.0.0.1,127.0.0.2"}

    done = run_python(RUNNER, page, input=json.dumps(examples(page)), cwd=tmp_path, env=fence)

    assert done.returncode == 0, done.stderr
    assert "never awaited" not in done.stderr


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_the_links_lead_somewhere(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", text):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor and target.suffix == ".md":
            assert anchor in anchors(target), link


def arguments_of(thing):
    """With the options behind `**options: Unpack[...]`."""
    for parameter in inspect.signature(thing).parameters.values():
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            yield parameter.name
        elif typing.get_origin(parameter.annotation) is typing.Unpack:
            yield from typing.get_args(parameter.annotation)[0].__annotations__


@pytest.mark.parametrize("module", PUBLIC_MODULES)
def test_the_api_page_has_every_public_name_and_argument(module):
    module = importlib.import_module(module)
    code = " ".join(re.findall(r"`([^`\n]+)`", (ROOT / "docs/api.md").read_text()))
    names = set(module.__all__)
    for thing in (getattr(module, name) for name in module.__all__):
        if inspect.isfunction(thing) or thing.__name__ in MADE_BY_USERS:
            names.update(arguments_of(thing))
        elif dataclasses.is_dataclass(thing):
            names.update(field.name for field in dataclasses.fields(thing))
        for name, member in vars(thing).items() if thing.__name__ in ("Client", "Job") else ():
            if not name.startswith("_"):
                names.update([name], arguments_of(member) if callable(member) else ())
    assert names - {"self", *re.findall(r"\w+", code)} == set()
