"""What the combinator does to a program that imports it, and to its type checker."""

import textwrap
from pathlib import Path

import pytest

from tests.support.processes import Child, run_python

ROOT = Path(__file__).parents[2]


def test_retrying_starts_no_thread_and_imports_no_http_client():
    done = run_python("""
        import logging, sys, threading
        from aioresilient import is_transient, retry
        assert retry(int)("1") == 1 and is_transient(ConnectionError())
        heavy = {"aiohttp", "anyio", "httpx", "httpx2", "huggingface_hub", "requests", "rich",
                 "http.client", "httptools", "uvloop", "aioresilient._engine"}
        print(threading.active_count(), sorted(heavy & sys.modules.keys()), logging.root.handlers)
    """)
    assert done.stdout == "1 [] []\n", done.stderr


def test_a_type_checker_sees_through_the_decorator_and_the_groups(tmp_path):
    pytest.importorskip("mypy")
    # In strict mode a needless `type: ignore` is an error, so each one proves a complaint.
    (tmp_path / "user.py").write_text(
        textwrap.dedent("""
        from collections.abc import AsyncIterator
        from dataclasses import replace
        from datetime import timedelta
        from typing import assert_type
        from aioresilient import Backoff, RateLimit, RetryAfter, map_bounded, open_group, retry
        from aioresilient import Retry
        from aioresilient.types import PolicyEvent

        def tell(event: PolicyEvent) -> None: ...

        @retry(
            on=lambda error: RetryAfter(timedelta(seconds=1)),
            timeout=timedelta(minutes=1),
            backoff=Backoff(maximum=timedelta(minutes=1)),
            limit=RateLimit(5, per=timedelta(minutes=1)),
            on_event=tell,
        )
        async def stream() -> AsyncIterator[int]: yield 1

        policy = Retry(timeout=timedelta(minutes=1), on=lambda e: RetryAfter(1) if e.args else None)
        assert_type(replace(policy, hedge_after=timedelta(seconds=1)).timeout, float | None)
        Retry(attempt_timeout="1")  # type: ignore[arg-type]

        @retry
        def bare(number: int, *, flag: bool = False) -> str: return ""

        @retry(on=(OSError, KeyError), attempts=3)
        async def configured(number: int) -> bytes: return b""

        class Service:
            @retry(on=lambda error: bool(error.args))
            async def method(self, key: str) -> float: return 0.0

        async def main() -> None:
            assert_type(bare(1, flag=True), str)
            assert_type(await configured(1), bytes)
            assert_type(await anext(stream()), int)
            assert_type(await Service().method("key"), float)
            assert_type(await retry().call(configured, 1), bytes)
            assert_type(retry().call_sync(bare, 1), str)
            assert_type(await map_bounded(configured, [1], limit=2), list[bytes])
            bare("1")  # type: ignore[arg-type]
            await configured()  # type: ignore[call-arg]
            configured(1)  # type: ignore[unused-coroutine]
            await retry().call(configured, "1")  # type: ignore[arg-type]
            retry(tries=3)  # type: ignore[call-overload]
            async with open_group(limit=2) as group:
                assert_type(await (await group.start(configured, 1)), bytes)
                await group.start(configured, "1")  # type: ignore[arg-type]
        """)
    )
    options = ["--strict", "--follow-imports=silent", "--config-file=", "user.py"]
    with Child(["-m", "mypy", *options], cwd=tmp_path, env={"MYPYPATH": ROOT}) as mypy:
        report, errors = mypy.communicate(timeout=170)
    assert mypy.returncode == 0, report + errors
