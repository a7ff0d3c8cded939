"""Which errors are retried, for how long, and what the log and the callback are told."""

import asyncio
import errno
import logging
import os
import threading

import pytest

from aioresilient import storage
from aioresilient._retry import now, retry
from aioresilient.testing import no_waits
from tests.support.waiting import async_wait_until

NAMES = """EIO ESTALE ENOTCONN ETIMEDOUT ECONNRESET ECONNABORTED EHOSTDOWN EHOSTUNREACH ENETDOWN
    ENETUNREACH EAGAIN EBUSY EINTR EREMOTEIO"""
TRANSIENT = [name for name in NAMES.split() if hasattr(errno, name)]
PREFIX = "AIORESILIENT_STORAGE_RETRY_"


def os_error(name):
    return OSError(getattr(errno, name), os.strerror(getattr(errno, name)))


def behind(outer, *, cause=None, context=None):
    outer.__cause__, outer.__context__ = cause, context
    return outer


class Flaky:
    """Raises each error in turn, and then returns its arguments or, `for_ever`, the last again."""

    def __init__(self, *errors, for_ever=False):
        self.errors, self.for_ever, self.times = errors, for_ever, []

    def __call__(self, *args, **kwargs):
        self.times.append(now())
        if self.for_ever or self.calls <= len(self.errors):
            raise self.errors[min(self.calls, len(self.errors)) - 1]
        return args, kwargs

    async def awaited(self, *args, **kwargs):
        return self(*args, **kwargs)

    @property
    def calls(self):
        return len(self.times)

    @property
    def span(self):
        return self.times[-1] - self.times[0]


@pytest.fixture(params=["blocking", "async"])
def run(request):
    """Either form, on virtual time."""

    def run_async(flaky, *args, **options):
        return asyncio.run(storage.run_with_storage_retry_async(flaky.awaited, *args, **options))

    with no_waits():
        yield storage.run_with_storage_retry if request.param == "blocking" else run_async


@pytest.mark.parametrize("name", TRANSIENT)
def test_a_transient_error_is_retried_with_the_same_arguments(run, name):
    flaky = Flaky(os_error(name), os_error(name))
    assert run(flaky, 1, path="/data/a", fn=2) == ((1,), {"fn": 2})
    assert flaky.calls == 3


@pytest.mark.parametrize(
    ("error", "transient"),
    [
        (OSError("Error reading bytes from file. Detail: [errno 5] Input/output error"), True),
        (OSError("Failed to read shard 3: Stale file handle"), True),
        (ConnectionResetError("Connection reset by peer"), True),
        (FileNotFoundError("/data/Stale file handle.txt"), False),
        (behind(RuntimeError("decode"), cause=os_error("EIO")), True),
        (behind(RuntimeError("decode"), cause=KeyError(), context=os_error("ESTALE")), True),
        (OSError("Detail: [errno 56] Invalid request code"), False),
        (ValueError("[Errno 5] Input/output error"), False),
        (FileNotFoundError(errno.ENOENT, "No such file", "/data/errno 5.bin"), False),
        (os_error("EACCES"), False),
        (behind(os_error("EIO"), context=os_error("ENOSPC")), False),
    ],
    ids=repr,
)
def test_the_retries_follow_the_public_classification(run, error, transient):
    assert storage.is_transient_storage_error(error) is transient
    flaky = Flaky(error, for_ever=True)
    with pytest.raises(type(error)):
        run(flaky, total_seconds=60)
    assert (flaky.calls > 1) is transient


def test_a_cycle_of_causes_is_survived():
    first = ValueError()
    first.__cause__ = behind(KeyError(), cause=first)
    assert not storage.is_transient_storage_error(first)


def test_the_error_that_the_caller_is_handling_does_not_make_a_bug_transient(run):
    flaky = Flaky(KeyError("bug"))
    try:
        raise os_error("EIO")
    except OSError:
        with pytest.raises(KeyError):
            run(flaky)
    assert flaky.calls == 1


@pytest.mark.parametrize("name", ["ENOSPC", "EDQUOT", "EROFS"])
def test_a_full_or_read_only_disk_fails_at_once_and_calls_for_an_operator(run, name, caplog):
    flaky = Flaky(behind(os_error("EIO"), cause=os_error(name)))
    with pytest.raises(OSError, match="Errno 5"):
        run(flaky, path="/data/ckpt")
    assert flaky.calls == 1
    [record] = caplog.records
    assert record.levelno == logging.ERROR
    assert "operator" in record.message
    assert "/data/ckpt" in record.message


def test_by_default_jittered_waits_double_from_1_to_30_seconds_for_half_an_hour(run):
    error = os_error("EIO")
    flaky = Flaky(error, for_ever=True)
    with pytest.raises(OSError, match="Errno 5") as raised:
        run(flaky)
    assert raised.value is error
    assert flaky.span == pytest.approx(1800, abs=10)
    waits = [b - a for a, b in zip(flaky.times, flaky.times[1:-1], strict=False)]
    for wait, full in zip(waits, [1, 2, 4, 8, 16, *[30] * len(waits)], strict=False):
        assert full / 2 <= wait <= full + 5  # Real time passes too.
    assert len({round(wait, 1) for wait in waits[5:]}) > 10


def test_the_first_retry_every_fifth_and_giving_up_are_logged_with_the_path(run, caplog):
    flaky = Flaky(os_error("EIO"), for_ever=True)
    with pytest.raises(OSError, match="Errno 5"):
        run(flaky, path="/data/a\n", description="decode")
    *retries, last = caplog.messages
    assert [int(line.split("retry ")[1].split()[0]) for line in retries] == [
        1,
        *range(5, flaky.calls, 5),
    ]
    assert last.startswith("Giving up")
    assert all(r"decode of '/data/a\n'" in line for line in caplog.messages)


@pytest.mark.parametrize(
    ("options", "seconds"),
    [
        ({"not_found_seconds": 100}, 0),
        ({"retry_not_found": True}, 0),
        ({"retry_not_found": True, "not_found_seconds": 100}, 100),
        ({"retry_not_found": True, "not_found_seconds": 100, "total_seconds": 50}, 50),
        ({"retry_not_found": True, "not_found_seconds": float("inf"), "total_seconds": 50}, 50),
    ],
)
def test_a_missing_file_is_retried_only_on_request_under_its_own_budget(run, options, seconds):
    flaky = Flaky(FileNotFoundError("/data/a"), for_ever=True)
    with pytest.raises(FileNotFoundError):
        run(flaky, **options)
    assert flaky.span == pytest.approx(seconds, abs=10 if seconds else 0)


def test_transient_errors_do_not_spend_the_budget_for_a_missing_file(run):
    flaky = Flaky(*[os_error("EIO")] * 20, os_error("ENOENT"))
    assert run(flaky, retry_not_found=True, not_found_seconds=60) == ((), {})


def test_a_failing_callback_does_not_end_the_retries(run):
    errors, seen = [os_error("EIO"), os_error("ESTALE")], []

    def on_retry(error, attempt):
        seen.append((error, attempt))
        raise RuntimeError

    assert run(Flaky(*errors), on_retry=on_retry) == ((), {})
    assert seen == [(errors[0], 1), (errors[1], 2)]


def test_the_timeout_of_an_outer_policy_binds():
    flaky = Flaky(os_error("EIO"), for_ever=True)
    with no_waits(), pytest.raises(OSError, match="Errno 5"):
        retry(timeout=100, attempts=1).call_sync(storage.run_with_storage_retry, flaky)
    assert 60 < flaky.span < 110


@pytest.mark.parametrize("name", ["total_seconds", "initial_sleep_seconds", "max_sleep_seconds"])
def test_a_negative_time_is_refused_by_name(run, name):
    with pytest.raises(ValueError, match=name):
        run(Flaky(), **{name: -1})


def test_sleeps_of_zero_still_pause_between_attempts(run):
    flaky = Flaky(os_error("EIO"), for_ever=True)
    with pytest.raises(OSError, match="Errno 5"):
        run(flaky, total_seconds=1, initial_sleep_seconds=0, max_sleep_seconds=0)
    assert flaky.calls <= 202


@pytest.mark.parametrize("text", ["0", "false", " No ", "OFF"])
@pytest.mark.parametrize("prefix", [PREFIX, "LABVLA_STORAGE_RETRY_"])
def test_the_environment_turns_retries_off(run, monkeypatch, prefix, text):
    assert storage.storage_retry_enabled()
    monkeypatch.setenv(f"{prefix}ENABLE", text)
    assert not storage.storage_retry_enabled()
    with pytest.raises(OSError, match="Errno 5"):
        run(Flaky(os_error("EIO")))


@pytest.mark.parametrize(
    ("suffix", "read", "default"),
    [
        ("TOTAL_SECONDS", storage.default_total_seconds, 1800),
        ("INITIAL_SLEEP", storage.default_initial_sleep_seconds, 1),
        ("MAX_SLEEP", storage.default_max_sleep_seconds, 30),
        ("NOT_FOUND_SECONDS", storage.default_not_found_seconds, 0),
    ],
)
def test_our_variable_comes_before_labvlas_and_the_default(monkeypatch, suffix, read, default):
    assert read() == default
    monkeypatch.setenv(PREFIX + suffix, "")
    monkeypatch.setenv(f"LABVLA_STORAGE_RETRY_{suffix}", "7")
    assert read() == 7
    monkeypatch.setenv(PREFIX + suffix, " 2.5\r")
    assert read() == 2.5


def test_the_environment_sets_the_limit_of_the_next_call(run, monkeypatch):
    monkeypatch.setenv(f"{PREFIX}TOTAL_SECONDS", "200")
    monkeypatch.setenv(f"{PREFIX}INITIAL_SLEEP", "60")  # Above the longest sleep, which wins.
    flaky = Flaky(os_error("EIO"), for_ever=True)
    with pytest.raises(OSError, match="Errno 5"):
        run(flaky)
    assert flaky.span == pytest.approx(200, abs=10)
    assert flaky.calls >= 8


@pytest.mark.parametrize("text", ["30m", "-5", "nan", "inf"])
def test_a_bad_number_warns_once_and_gives_the_default(monkeypatch, caplog, text):
    monkeypatch.setenv(f"{PREFIX}TOTAL_SECONDS", text)
    assert [storage.default_total_seconds() for _ in range(3)] == [1800] * 3
    [message] = caplog.messages
    assert f"TOTAL_SECONDS={text!r}" in message


async def test_the_async_form_gives_a_blocking_function_a_thread_and_awaits_a_lambda():
    assert await storage.run_with_storage_retry_async(threading.get_ident) != threading.get_ident()
    flaky = Flaky(os_error("EIO"))
    with no_waits():
        assert await storage.run_with_storage_retry_async(lambda: flaky.awaited(1)) == ((1,), {})


async def test_a_cancel_ends_the_wait():
    flaky = Flaky(os_error("EIO"), for_ever=True)
    options = {"initial_sleep_seconds": 1000, "max_sleep_seconds": 1000}
    task = asyncio.create_task(storage.run_with_storage_retry_async(flaky.awaited, **options))
    await async_wait_until(lambda: flaky.calls)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert flaky.calls == 1
