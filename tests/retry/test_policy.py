"""Attempts, waits and rules, which every form of a policy shares."""

import asyncio
import contextvars
import dataclasses
import functools
import inspect
import logging
import math
import pickle

import pytest

from aioresilient import Backoff, CircuitBreaker, Retry, RetryAfter, RetryBudget, retry
from tests.support.scripts import AT_ONCE, EXACT, Script, in_every_call, in_every_form
from tests.support.virtual_time import elapsed, on_virtual_time


@in_every_form
@on_virtual_time
async def test_waits_double_up_to_the_cap(form):
    script = Script(*[ConnectionError] * 6, "done")
    assert await form(retry(attempts=None, backoff=EXACT), script) == "done"
    assert script.times == [0, 1, 3, 7, 15, 23, 31]


@in_every_form
@on_virtual_time
async def test_the_last_error_is_raised_with_a_note_and_no_wait_after_it(form):
    last = ConnectionResetError(104, "reset")
    script = Script(ConnectionError, ConnectionError, last)
    with pytest.raises(ConnectionResetError) as caught:
        await form(retry(attempts=3, backoff=EXACT), script)
    assert caught.value is last
    assert (script.calls, elapsed()) == (3, 3)
    assert last.__context__ is None
    copy = pickle.loads(pickle.dumps(last))
    assert copy.errno == 104
    assert copy.__notes__[0].endswith("after 3 attempts in 3.00 s: no attempts are left.")


@in_every_form
@pytest.mark.parametrize(
    "on", [KeyError, LookupError, (OSError, KeyError), lambda error: error.args == ("again",)]
)
@on_virtual_time
async def test_only_what_the_rule_names_is_retried(form, on):
    script = Script(KeyError("again"), ValueError("fatal"))
    with pytest.raises(ValueError, match="fatal") as caught:
        await form(retry(on=on), script)
    assert script.calls == 2
    assert not hasattr(caught.value, "__notes__")


@in_every_form
@on_virtual_time
async def test_retry_after_names_the_wait_whatever_the_rule(form):
    script = Script(RetryAfter(900), RetryAfter(0), "done")
    assert await form(retry(on=KeyError), script) == "done"
    assert script.times == [0, 900, 900]


@on_virtual_time
def test_retry_after_spends_attempts_and_survives_pickling():
    with pytest.raises(RetryAfter, match="no attempts are left") as caught:
        retry(attempts=2).call_sync(Script(RetryAfter(1.5)))
    assert pickle.loads(pickle.dumps(caught.value)).seconds == 1.5


@in_every_call
@on_virtual_time
async def test_a_rejected_value_is_retried_and_the_last_is_returned(form):
    events = []
    policy = retry(on_result=lambda status: status >= 500, attempts=3, on_retry=events.append)
    assert await form(policy, Script(503, ConnectionError, 200)) == 200
    assert await form(policy, Script(500, 502, 503, 200)) == 503
    assert [event.result for event in events] == [503, None, 500, 502]


@in_every_form
@on_virtual_time
async def test_on_retry_hears_of_each_wait(form):
    events, errors = [], [ConnectionError(), TimeoutError()]
    await form(retry(backoff=EXACT, on_retry=events.append), Script(*errors, "done"))
    told = [(event.error, event.attempt, event.delay, event.elapsed) for event in events]
    assert told == [(errors[0], 1, 1, 0), (errors[1], 2, 2, 1)]


@on_virtual_time
def test_a_broken_on_retry_is_logged_and_the_retries_go_on(caplog):
    policy = retry(on_retry=lambda event: 1 / 0)
    assert policy.call_sync(Script(ConnectionError, "done")) == "done"
    assert "ZeroDivisionError" in caplog.text


@on_virtual_time
def test_a_broken_rule_is_raised_with_the_error_that_it_was_judging():
    with pytest.raises(AttributeError) as caught:
        retry(on=lambda error: error.status).call_sync(Script(KeyError))
    assert isinstance(caught.value.__context__, KeyError)


async def test_the_log_is_at_debug_level_in_the_callers_context_and_holds_no_error_text(caplog):
    request, seen = contextvars.ContextVar("request"), []
    caplog.set_level(logging.DEBUG, "aioresilient")
    caplog.handler.addFilter(lambda record: seen.append((record.levelname, request.get())) or True)
    request.set("r1")
    script = Script(ConnectionError("https://cdn.test/a?Signature=secret"))
    with pytest.raises(ConnectionError):
        await retry(attempts=2, backoff=AT_ONCE).call(script.asynchronously)
    caplog.handler.filters.clear()
    assert seen == [("DEBUG", "r1")] * 2
    assert "secret" not in caplog.text


@on_virtual_time
def test_notes_do_not_pile_up_on_an_error_that_is_raised_again():
    @dataclasses.dataclass(frozen=True)
    class FrozenError(Exception):
        code: int

    error = FrozenError(1)
    for _ in range(3):
        with pytest.raises(FrozenError):
            retry(on=FrozenError).call_sync(Script(error))
    assert len(error.__notes__) == 1


@on_virtual_time
async def test_tasks_that_share_a_policy_share_no_count_or_clock():
    policy = retry(attempts=4, timeout=8, backoff=EXACT)
    scripts = [Script(*[ConnectionError] * 3, number) for number in range(50)]

    async def late(number):
        await asyncio.sleep(number)
        return await policy.call(scripts[number].asynchronously)

    assert await asyncio.gather(*map(late, range(50))) == list(range(50))
    assert all(script.times == [n, n + 1, n + 3, n + 7] for n, script in enumerate(scripts))


@pytest.mark.parametrize(("retry_exhausted", "calls"), [(True, 9), (False, 3)])
@pytest.mark.parametrize("wrapped", [False, True])
@on_virtual_time
def test_an_outer_policy_can_let_an_exhausted_error_through(retry_exhausted, calls, wrapped):
    script = Script(ConnectionError)

    @retry(attempts=3, retry_exhausted=retry_exhausted)
    def outer():
        try:
            retry(attempts=3).call_sync(script)
        except ConnectionError as error:
            if wrapped:
                raise TimeoutError from error
            raise

    with pytest.raises(TimeoutError if wrapped else ConnectionError):
        outer()
    assert script.calls == calls


async def test_the_decorator_keeps_the_name_signature_and_kind():
    class Service:
        @retry
        async def read(self, key, *, function=None):
            """Read a key."""
            return key, function

        @classmethod
        @retry(attempts=2)
        def make(cls):
            return cls()

    assert await Service.make().read(1, function=2) == (1, 2)
    assert inspect.iscoroutinefunction(Service.read)
    assert not inspect.iscoroutinefunction(Service.make)
    assert (Service.read.__name__, Service.read.__doc__) == ("read", "Read a key.")
    assert str(inspect.signature(Service.read)) == "(self, key, *, function=None)"


async def test_partials_callable_objects_and_futures_are_retried():
    script = Script(*[ConnectionError, "done"] * 4)

    class Callable:
        async def __call__(self):
            return script()

    policy = retry(backoff=AT_ONCE)
    assert await policy(functools.partial(script.asynchronously))() == "done"
    assert await policy(Callable())() == "done"
    assert await policy(functools.partial(Callable()))() == "done"
    assert await policy.call(lambda: asyncio.ensure_future(script.asynchronously())) == "done"


def test_a_policy_is_immutable_and_can_be_copied_and_pickled():
    policy = retry(attempts=3, budget=RetryBudget(), breaker=CircuitBreaker())
    with pytest.raises(dataclasses.FrozenInstanceError):
        policy.attempts = 4
    assert dataclasses.replace(policy, attempts=4).attempts == 4
    assert pickle.loads(pickle.dumps(policy)).call_sync(int, "7") == 7
    assert retry() == Retry()


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (retry, {"attempts": 0}),
        (retry, {"attempts": 2.5}),
        (retry, {"attempts": True}),
        (retry, {"timeout": 0}),
        (retry, {"timeout": "5"}),
        (retry, {"attempt_timeout": -1}),
        (retry, {"hedge_after": math.nan}),
        (retry, {"backoff": 1}),
        (retry, {"budget": RetryBudget}),
        (retry, {"breaker": True}),
        (retry, {"on": OSError()}),
        (retry, {"on": [OSError]}),
        (retry, {"on": int}),
        (retry, {"on": asyncio.sleep}),
        (retry, {"on_retry": asyncio.sleep}),
        (retry, {"on_result": 503}),
        (retry, {"tries": 3}),
        (Backoff, {"initial": -1}),
        (Backoff, {"initial": 60}),
        (Backoff, {"maximum": math.inf}),
        (Backoff, {"multiplier": 0.5}),
        (Backoff, {"jitter": 2}),
        (RetryBudget, {"ratio": -0.1}),
        (CircuitBreaker, {"failures": 0}),
        (RetryAfter, {"seconds": -1}),
    ],
)
def test_nonsense_is_refused_by_name_when_it_is_written(make, options):
    with pytest.raises((TypeError, ValueError), match=rf"\b{next(iter(options))}\b"):
        make(**options)
