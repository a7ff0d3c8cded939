"""One switch that takes the waits out of your tests.

::

    @pytest.fixture(autouse=True)
    def fast_retries():
        with aioresilient.testing.no_waits():
            yield
"""

from contextlib import AbstractContextManager

from aioresilient._retry import clock

__all__ = ["no_waits"]


def no_waits() -> AbstractContextManager[None]:
    """Within this `with` block, no retry in the process waits, in any thread.

    The rest stays as in production: the attempts, the delays that `on_retry` sees, and the
    timeouts, against which a skipped wait counts as if it had passed. Breakers and budgets
    keep to the real clock.
    """
    return _NoWaits()


class _NoWaits(AbstractContextManager[None]):
    # Not @contextmanager: that also works as a decorator, which does nothing for an async def.

    def __enter__(self) -> None:
        clock.switches.append(self)

    def __exit__(self, *exception: object) -> None:
        clock.switches.remove(self)
