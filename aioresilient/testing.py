"""Switches that take the waits or the retries out of your tests.

::

    @pytest.fixture(autouse=True)
    def fast_retries():
        with aioresilient.testing.no_waits():
            yield
"""

from contextlib import AbstractContextManager

from aioresilient._retry import checks, clock

__all__ = ["max_attempts", "no_retries", "no_waits"]


def no_waits() -> AbstractContextManager[None]:
    """Within this `with` block, no retry in the process waits, in any thread.

    The rest stays as in production: the attempts, the delays that `on_retry` sees, and the
    timeouts, against which a skipped wait counts as if it had passed. A `RateLimit` limits
    only concurrency. Breakers and budgets keep to the real clock.
    """
    return _NoWaits()


def max_attempts(attempts: int) -> AbstractContextManager[None]:
    """Within this `with` block, no call in the process makes more attempts, hedges included.

    A policy that allows fewer keeps its own number. Of nested blocks, the innermost holds.
    """
    checks.check_count("attempts", attempts)
    return _AttemptCapBlock(attempts)


def no_retries() -> AbstractContextManager[None]:
    """Within this `with` block, every call in the process makes one attempt: `max_attempts(1)`."""
    return max_attempts(1)


class _AttemptCapBlock(AbstractContextManager[None]):
    def __init__(self, attempts: int) -> None:
        self.attempts = attempts

    def __enter__(self) -> None:
        clock.attempt_caps.append(self)

    def __exit__(self, *exception: object) -> None:
        clock.attempt_caps.remove(self)


class _NoWaits(AbstractContextManager[None]):
    # Not @contextmanager: that also works as a decorator, which does nothing for an async def.

    def __enter__(self) -> None:
        clock.switches.append(self)

    def __exit__(self, *exception: object) -> None:
        clock.switches.remove(self)
