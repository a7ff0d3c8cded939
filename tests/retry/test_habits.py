"""Durations as `timedelta`, the switches for tests, and pickles that are stored somewhere."""

import asyncio
import base64
import dataclasses
import pickle
from datetime import timedelta

import pytest

from aioresilient import Backoff, CircuitBreaker, RateLimit, RetryAfter, RetryEvent, retry
from aioresilient.testing import max_attempts, no_retries
from tests.support.scripts import EXACT, Script, in_every_form
from tests.support.virtual_time import on_virtual_time

MINUTE = timedelta(minutes=1)

# From before `limit` and the failure rate: a policy whose breaker has seen one failure of two, with
# a budget; an event; and a refusal.
STORED = """
gASVdgIAAAAAAACMGmFpb3Jlc2lsaWVudC5fcmV0cnkucG9saWN5lIwFUmV0cnmUk5QpgZRdlCiMCGJ1aWx0aW5zlIwKVmFsdWVF
cnJvcpSTlE5LA0s8TowbYWlvcmVzaWxpZW50Ll9yZXRyeS5iYWNrb2ZmlIwHQmFja29mZpSTlCmBlF2UKEsBSwhHQAAAAAAAAABL
AGVijBphaW9yZXNpbGllbnQuX3JldHJ5LmJ1ZGdldJSMC1JldHJ5QnVkZ2V0lJOUKYGUfZQojAZfcmF0aW+URz/gAAAAAAAAjA9f
bWluX3Blcl9zZWNvbmSUSwKMCF9zZWNvbmRzlIwLY29sbGVjdGlvbnOUjAVkZXF1ZZSTlClLCoaUUpRoDYwHX1NlY29uZJSTlCmB
lE59lCiMBXN0YXJ0lE19BowFY2FsbHOUSwGMB3JldHJpZXOUSwB1hpRiYXVijBthaW9yZXNpbGllbnQuX3JldHJ5LmJyZWFrZXKU
jA5DaXJjdWl0QnJlYWtlcpSTlCmBlH2UKIwKX3RocmVzaG9sZJRLAowMX3Jlc2V0X2FmdGVylEsHjAlfZmFpbHVyZXOUSwGMCF9j
aGFuZ2VzlEsAjAtfb3Blbl91bnRpbJROjAdfcHJvYmVylE51Yk6ITmVijBphaW9yZXNpbGllbnQuX3JldHJ5LnJlcG9ydJSMClJl
dHJ5RXZlbnSUk5QpgZRdlChoB4wBeJSFlFKUSwJHP+AAAAAAAABHP/gAAAAAAACMBGxvYWSUTfcBZWKME2Fpb3Jlc2lsaWVudC5l
cnJvcnOUjBBDaXJjdWl0T3BlbkVycm9ylJOUjARvcGVulIWUUpSHlC4=
"""


def test_a_duration_can_be_a_timedelta():
    assert retry(timeout=MINUTE, attempt_timeout=MINUTE / 2, hedge_after=MINUTE / 4) == retry(
        timeout=60, attempt_timeout=30, hedge_after=15
    )
    assert Backoff(initial=MINUTE, maximum=2 * MINUTE) == Backoff(initial=60, maximum=120)
    assert dataclasses.replace(EXACT, maximum=MINUTE).maximum == 60
    assert "window=60.0, reset_after=60.0" in repr(
        CircuitBreaker(window=MINUTE, reset_after=MINUTE)
    )
    assert "per=60.0" in repr(RateLimit(5, per=MINUTE))
    assert RetryAfter(MINUTE).seconds == 60


@pytest.mark.parametrize("duration", [timedelta(0), -MINUTE])
def test_a_timedelta_is_checked_like_a_number(duration):
    with pytest.raises(ValueError, match="timeout must"):
        retry(timeout=duration)


@in_every_form
@on_virtual_time
async def test_a_test_can_turn_retries_off_or_cap_them(form):
    async def calls(attempts):
        script = Script(ConnectionError)
        with pytest.raises(ConnectionError, match="no attempts are left"):
            await form(retry(attempts=attempts), script)
        return script.calls

    with no_retries():
        assert await calls(None) == 1
        with max_attempts(3):
            assert [await calls(None), await calls(2)] == [3, 2]
        assert await calls(5) == 1
    assert await calls(5) == 5


@on_virtual_time
async def test_no_retries_also_means_no_hedges():
    heard = []
    with no_retries():
        await retry(hedge_after=1, on_event=heard.append).call(asyncio.sleep, 5)
    assert heard == []


@on_virtual_time
def test_stored_pickles_still_load_and_work():
    policy, event, refusal = pickle.loads(base64.b64decode(STORED))
    shared = {"breaker": policy.breaker, "budget": policy.budget}
    assert policy == retry(on=ValueError, attempts=3, timeout=60, backoff=EXACT, **shared)
    assert event == RetryEvent(event.error, 2, 0.5, 1.5, "load", 503)
    assert refusal.retry_after == 0
    with pytest.raises(ValueError, match=r"after 1 attempt .* the circuit breaker is open"):
        policy.call_sync(int, "x")
    assert pickle.loads(pickle.dumps(policy)).breaker.state == "open"
    policy.breaker.reset()
    assert policy.call_sync(Script(ValueError, "done")) == "done"
