import math
import random

from hypothesis import given
from hypothesis import strategies as st

from aioresilient import Backoff, retry
from aioresilient._retry.backoff import wait_after
from aioresilient._retry.decision import Limit, Standing, decide
from tests.support.processes import run_python
from tests.support.scripts import Script
from tests.support.virtual_time import on_virtual_time

seconds = st.floats(0, 1000)


def delays(count, backoff):
    events = []
    policy = retry(attempts=None, backoff=backoff, on_retry=events.append)
    policy.call_sync(Script(*[ConnectionError] * count, None))
    return [event.delay for event in events]


@on_virtual_time
def test_waits_at_the_cap_still_differ():
    capped = delays(210, Backoff())[10:]
    assert len(set(capped)) == 200
    assert 15 <= min(capped) < 18
    assert 27 < max(capped) <= 30


@on_virtual_time
def test_jitter_neither_follows_nor_disturbs_a_seeded_random():
    state = random.getstate()
    first = delays(3, Backoff())
    assert random.getstate() == state
    assert delays(3, Backoff()) != first


def test_forked_children_do_not_retry_in_step():
    done = run_python("""
        import os
        from aioresilient import retry
        def fail():
            raise ConnectionError
        def tell(event):
            os.write(1, b"%r\\n" % event.delay)
            os._exit(0)
        for _ in range(4):
            if os.fork() == 0:
                retry(on_retry=tell).call_sync(fail)
            os.wait()
    """)
    assert len(set(done.stdout.split())) == 4, done.stderr


def test_a_very_long_run_of_failures_does_not_overflow():
    assert wait_after(10**6, Backoff(multiplier=10), 0) == 30


@given(st.integers(1, 9), seconds, st.none() | seconds, st.floats(0, 1))
def test_a_decision_keeps_its_three_rules(failures, time_left, asked, chance):
    standing = Standing(failures, time_left, Limit.TIME, asked, longest_asked=600)
    verdict = decide(standing, 5, Backoff(), chance)
    if failures >= 5:
        assert verdict is Limit.ATTEMPTS
    elif isinstance(verdict, Limit):
        assert time_left <= max(1.6, (asked or 0) + 1) or (asked or 0) > 600
    else:
        assert (asked or 0) <= verdict < time_left


def test_a_server_that_asks_for_no_wait_gets_the_backoff():
    assert decide(Standing(1, math.inf, Limit.TIME, asked=0), 5, Backoff(), 0) == 0.1
