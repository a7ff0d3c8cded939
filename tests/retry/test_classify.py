import asyncio
import errno
import os
import time
from datetime import timedelta
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from aioresilient import RetryAfter, is_transient, retry
from aioresilient._retry import asked_wait, is_fatal_storage_error, is_transient_storage_error
from aioresilient.errors import UnavailableError
from aioresilient.testing import no_waits
from tests.support.scripts import Script
from tests.support.virtual_time import elapsed, on_virtual_time


def caused(error, cause):
    error.__cause__ = cause
    return error


def during(error, context):
    error.__context__ = context
    return error


def refusal(status, **headers):
    """In the shape of most SDKs' errors."""
    error = RuntimeError()
    error.response = SimpleNamespace(status_code=status, headers=headers)
    return error


@pytest.mark.parametrize(
    "error",
    [
        ConnectionRefusedError(),
        BrokenPipeError(),
        TimeoutError(),
        asyncio.IncompleteReadError(b"", 1),
        OSError(errno.EIO, "I/O error"),
        OSError(errno.ESTALE, "Stale file handle"),
        OSError("Input/output error (os error 5)"),
        OSError(f"Unable to read the file: {os.strerror(errno.ESTALE)}"),
        RetryAfter(1),
        refusal(529),
        caused(RuntimeError(), ConnectionError()),
        ExceptionGroup("", [ConnectionError(), ExceptionGroup("", [TimeoutError()])]),
    ],
    ids=repr,
)
def test_what_passes_by_itself_is_transient(error):
    assert is_transient(error)


@pytest.mark.parametrize(
    "error",
    [
        ValueError("[Errno 5]"),
        OSError(),
        PermissionError(f"{os.strerror(errno.EIO)}.txt"),
        OSError(f"{os.strerror(errno.EIO)}: {os.strerror(errno.ENOSPC)}"),
        PermissionError(errno.EACCES, "Permission denied"),
        FileNotFoundError(errno.ENOENT, "No such file", "errno 5.txt"),
        OSError(errno.ENOSPC, "No space left on device"),
        asyncio.CancelledError(),
        KeyboardInterrupt(),
        refusal(501),
        caused(refusal(404), ConnectionError()),
        caused(ConnectionError(), OSError(errno.EDQUOT, "Disk quota exceeded")),
        caused(UnavailableError(), ConnectionError()),
        during(KeyError(), ConnectionError()),
        ExceptionGroup("", [ConnectionError(), KeyError()]),
    ],
    ids=repr,
)
def test_what_needs_a_change_is_not(error):
    assert not is_transient(error)


def test_an_error_of_an_unknown_shape_is_judged_by_its_cause():
    class Odd(Exception):
        @property
        def response(self):
            raise RuntimeError("no response was set")

    assert not is_transient(Odd())
    script = Script(caused(Odd(), ConnectionError()), "done")
    with no_waits():
        assert retry().call_sync(script) == "done"


def test_a_reply_that_quotes_the_servers_own_tls_failure_is_judged_by_its_status():
    error = refusal(503)
    error.args = ("upstream: certificate verify failed",)
    assert is_transient(error)
    assert not is_transient(ConnectionError(*error.args))


def test_a_cycle_of_causes_ends():
    first = KeyError()
    caused(first, caused(ValueError(), first))
    assert not is_transient(first)
    assert not is_transient_storage_error(first)


def test_storage_errors_are_found_behind_others_and_a_full_disk_outranks_them():
    hiccup = during(RuntimeError(), OSError(errno.ESTALE, "Stale file handle"))
    full = during(OSError(errno.EIO, "I/O error"), OSError(errno.ENOSPC, "No space"))
    assert (is_transient_storage_error(hiccup), is_fatal_storage_error(hiccup)) == (True, False)
    assert (is_transient_storage_error(full), is_fatal_storage_error(full)) == (False, True)
    assert not is_transient_storage_error(FileNotFoundError())
    assert is_transient_storage_error(FileNotFoundError(), retry_not_found=True)


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({}, None),
        ({"retry-after": " 120 "}, 120),
        ({"retry-after": "0.5"}, 0.5),
        ({"retry-after": "-1"}, None),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "soon"}, None),
        ({"retry-after": "Sun, 06 Nov 1994 08:49:37 GMT"}, 0),
        ({"retry-after": "Sun, 06 Nov 99999 08:49:37 GMT"}, None),
        ({"retry-after": "Sun Nov  6 08:49:37 1994", "date": "Sun, 06 Nov 1994 08:49:00 GMT"}, 37),
        ({"ratelimit": '"api";r=0;t=55'}, 55),
        ({"ratelimit": '"api";r=9;t=55'}, None),
        ({"ratelimit": '"day";r=9;t=9000, "api";t=55;r=0', "retry-after": "5"}, 55),
        ({"ratelimit": "limit=10, remaining=0, reset=7"}, 7),
        ({"ratelimit": "limit=10, remaining=10, reset=7"}, None),
        ({"retry-after-ms": "250", "retry-after": "1"}, 0.25),
        ({"retry-after-ms": "soon", "retry-after": "1"}, 1),
        ({"ratelimit-reset": "7"}, 7),
        ({"ratelimit-reset": "7", "ratelimit-remaining": "0"}, 7),
        ({"ratelimit-reset": "7", "ratelimit-remaining": "3"}, None),
        ({"ratelimit-reset": "7", "retry-after": "2"}, 2),
        ({"x-ratelimit-reset": "1700000007", "date": "Tue, 14 Nov 2023 22:13:20 GMT"}, 7),
        ({"x-ratelimit-reset": "1700000007000", "date": "Tue, 14 Nov 2023 22:13:20 GMT"}, 7),
    ],
)
def test_the_wait_that_headers_ask_for(headers, wait):
    assert asked_wait(headers) == wait


def test_a_date_is_measured_against_our_clock_if_the_server_tells_none():
    assert 400 < asked_wait({"retry-after": formatdate(time.time() + 500, usegmt=True)}) <= 500


@pytest.mark.parametrize(
    "error",
    [
        refusal(429, RateLimit='"api";r=0;t=300'),
        caused(RuntimeError(), RetryAfter(300)),
        RetryAfter(timedelta(minutes=5)),
        ExceptionGroup("", [ConnectionError(), refusal(429, RateLimit='"api";r=0;t=300')]),
    ],
    ids=repr,
)
@on_virtual_time
def test_an_asked_wait_outranks_the_backoffs_cap(error):
    retry().call_sync(Script(error, None))
    assert 300 <= elapsed() <= 301


@on_virtual_time
def test_a_wait_of_over_ten_minutes_ends_the_retries_unless_the_timeout_allows_it():
    error = refusal(503, **{"Retry-After": "3600"})
    with pytest.raises(RuntimeError, match="too long a wait"):
        retry().call_sync(Script(error, None))
    assert elapsed() == 0
    retry(timeout=7200).call_sync(Script(error, None))
    assert elapsed() >= 3600
