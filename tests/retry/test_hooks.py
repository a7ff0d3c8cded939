"""`before_retry`, `discard`, predicates that name a wait, and the causes of the final error."""

import asyncio

import pytest

from aioresilient import RetryAfter, retry
from tests.support.scripts import EXACT, Script, in_every_call, in_every_form
from tests.support.virtual_time import elapsed, on_virtual_time, pass_time


def slowly(seconds, into):
    async def hook(argument):
        await asyncio.sleep(seconds)
        into.append(argument)

    return hook


def racers(*plans, stubborn=False):
    """Each call returns the next value after its seconds. A stubborn one also if cancelled."""
    plans = list(plans)

    async def racer():
        seconds, value = plans.pop(0)
        try:
            await asyncio.sleep(seconds)
        except asyncio.CancelledError:
            if not stubborn:
                raise
            await asyncio.sleep(1)
        return value

    return racer


@in_every_form
@on_virtual_time
async def test_before_retry_is_called_after_each_wait(form):
    calls = []
    policy = retry(
        attempts=3, backoff=EXACT, before_retry=lambda e: calls.append((e.attempt, elapsed()))
    )
    with pytest.raises(ConnectionError):
        await form(policy, Script(ConnectionError))
    assert calls == [(1, 1), (2, 3)]


@on_virtual_time
async def test_an_async_before_retry_is_awaited_outside_the_attempt_timeout():
    events, script = [], Script(ConnectionError, "done")
    policy = retry(backoff=EXACT, attempt_timeout=2, before_retry=slowly(5, events))
    await policy.call(script.asynchronously)
    assert (script.times, [type(event.error) for event in events]) == ([0, 6], [ConnectionError])


@in_every_form
@on_virtual_time
async def test_an_error_in_before_retry_ends_the_call(form):
    script = Script(ConnectionError)
    with pytest.raises(ZeroDivisionError):
        await form(retry(on=Exception, before_retry=lambda event: 1 / 0), script)
    assert script.calls == 1


@pytest.mark.parametrize(("hook", "end"), [(slowly(99, []), 5), (lambda _: pass_time(99), 100)])
@on_virtual_time
async def test_the_timeout_covers_before_retry(hook, end):
    script = Script(ConnectionError)
    with pytest.raises(TimeoutError, match="in before_retry") as caught:
        await retry(timeout=5, backoff=EXACT, before_retry=hook).call(script.asynchronously)
    assert (script.calls, elapsed(), type(caught.value.__cause__)) == (1, end, ConnectionError)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["before_retry", "discard"])
@pytest.mark.parametrize("hook", [asyncio.sleep, lambda argument: asyncio.sleep(0)])
@on_virtual_time
def test_blocking_code_refuses_an_async_hook(name, hook):
    with pytest.raises(TypeError, match=f"cannot await {name}"):
        retry(on_result=bool, **{name: hook})(Script(503))()


@in_every_call
@on_virtual_time
async def test_rejected_values_are_discarded_before_the_wait_but_not_the_last(form):
    closed = []
    policy = retry(
        on_result=bool, attempts=4, backoff=EXACT, discard=lambda v: closed.append((v, elapsed()))
    )
    assert await form(policy, Script(500, ConnectionError, 502, 503)) == 503
    assert closed == [(500, 0), (502, 3)]


@in_every_call
@on_virtual_time
async def test_a_value_is_discarded_if_on_result_fails_on_it(form):
    closed = []
    with pytest.raises(AttributeError):
        await form(retry(on_result=lambda value: value.status, discard=closed.append), Script(7))
    assert closed == [7]


@in_every_call
@on_virtual_time
async def test_a_broken_discard_is_logged_and_the_retries_go_on(form, caplog):
    assert await form(retry(on_result=bool, discard=lambda value: 1 / 0), Script(1, 0)) == 0
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize(
    ("plans", "stubborn", "closed"),
    [
        pytest.param([(3, "won"), (1, "lost")], False, ["lost"], id="both end at once"),
        pytest.param([(99, "lost"), (1, "won")], True, ["lost"], id="the loser ends all the same"),
        pytest.param([(99, "lost"), (1, "won")], False, [], id="the loser is cancelled"),
        pytest.param([(9, "won"), (1, "busy")], False, ["busy"], id="one is rejected"),
        pytest.param([(9, "busy"), (1, "busy"), (1, "won")], False, ["busy"] * 2, id="both are"),
    ],
)
@on_virtual_time
async def test_each_value_of_a_race_is_returned_or_discarded_once(plans, stubborn, closed):
    seen = []
    policy = retry(hedge_after=2, on_result=lambda v: v == "busy", discard=slowly(0.1, seen))
    assert await policy.call(racers(*plans, stubborn=stubborn)) == "won"
    assert seen == closed


@on_virtual_time
async def test_a_race_that_is_cancelled_while_it_discards_its_loser_discards_its_winner():
    seen = []
    policy = retry(hedge_after=2, discard=slowly(1, seen))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(policy.call(racers((3, "won"), (1, "lost"))), 3.5)
    assert seen == ["won"]


@on_virtual_time
async def test_a_race_that_is_cancelled_while_its_loser_cleans_up_discards_its_winner():
    seen = []
    policy = retry(hedge_after=2, discard=slowly(1, seen))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(policy.call(racers((99, "lost"), (1, "won"), stubborn=True)), 3.5)
    assert seen == ["won"]


@in_every_form
@on_virtual_time
async def test_a_predicate_can_name_the_wait_and_the_real_error_is_raised(form):
    script = Script(KeyError(7), KeyError(0), KeyError(900), KeyError(1))
    with pytest.raises(KeyError, match="no attempts are left"):
        await form(retry(attempts=4, on=lambda error: RetryAfter(error.args[0])), script)
    assert script.times == [0, 7, 7, 907]


@in_every_call
@on_virtual_time
async def test_on_result_can_name_the_wait_for_its_own_retry_only(form):
    script = Script(7, ConnectionError, 0)
    await form(retry(backoff=EXACT, on_result=lambda wait: wait and RetryAfter(wait)), script)
    assert script.times == [0, 7, 9]


@on_virtual_time
async def test_a_timeout_keeps_the_last_real_error_without_obeying_its_wait_again():
    class ThrottledError(ConnectionError):
        retry_after = 100

    script = Script(ThrottledError)
    with pytest.raises(TimeoutError) as caught:
        await retry(attempts=3, attempt_timeout=1, backoff=EXACT).call(script.taking(0, 9))
    assert isinstance(caught.value.__cause__, ThrottledError)
    assert elapsed() < 106


@on_virtual_time
async def test_a_timeout_with_no_error_before_it_shows_where_the_attempt_was_stuck():
    with pytest.raises(TimeoutError) as caught:
        await retry(attempts=2, attempt_timeout=1).call(asyncio.sleep, 9)
    assert isinstance(caught.value.__cause__, asyncio.CancelledError)


@in_every_form
@on_virtual_time
async def test_a_spent_retry_after_keeps_the_last_real_error(form):
    with pytest.raises(RetryAfter) as caught:
        await form(retry(attempts=3), Script(ConnectionError, RetryAfter(1)))
    assert isinstance(caught.value.__cause__, ConnectionError)


@on_virtual_time
def test_a_retry_after_that_was_raised_for_an_error_keeps_that_one():
    def translate():
        try:
            raise KeyError
        except KeyError:
            raise RetryAfter(1)  # noqa: B904 (as people write it)

    with pytest.raises(RetryAfter) as caught:
        retry(translate)()
    assert isinstance(caught.value.__cause__, KeyError)


@on_virtual_time
async def test_a_discard_that_fails_in_its_clean_up_swallows_no_cancel():
    async def close(value):
        try:
            await asyncio.sleep(9)
        finally:
            raise ConnectionResetError

    script = Script(503, 0)
    task = asyncio.create_task(retry(on_result=bool, discard=close).call(script.asynchronously))
    await asyncio.sleep(1)
    task.cancel()
    await asyncio.wait([task])
    assert (task.cancelled(), script.calls) == (True, 1)


@in_every_call
@on_virtual_time
async def test_no_attempt_starts_after_a_discard_has_used_up_the_time(form):
    script = Script(503, 0)
    policy = retry(timeout=5, backoff=EXACT, on_result=bool, discard=lambda _: pass_time(4.5))
    with pytest.raises(TimeoutError, match="in discard"):
        await form(policy, script)
    assert (script.calls, elapsed()) == (1, 4.5)
