"""Starting a file, a step on the disk or a whole call again, if the retry policy allows it."""

from collections.abc import Awaitable, Callable
from time import monotonic
from typing import TypeVar, cast

from aioresilient._model.failures import DestinationError, RestartError
from aioresilient._progress.counters import Counters
from aioresilient._progress.log import describe, log_retry
from aioresilient._retry import Retry, Retryable, RetryEvent, call_while_progressing

T = TypeVar("T")


class Restart(Retryable):
    """Retries work that has raised one of `errors`. In the end, it raises that error's `final`."""

    def __init__(
        self,
        policy: Retry,
        errors: tuple[type[RestartError], ...],
        counters: Counters,
        name: str,
    ) -> None:
        self.name = name
        self._policy = policy
        self._errors = errors
        self._counters = counters
        self._failures: dict[type[RestartError], int] = {}

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        async def attempt() -> T:
            since = monotonic()
            try:
                return await work()
            except self._errors as error:
                self._note_failure(error, monotonic() - since)
                raise

        try:
            return cast(T, await call_while_progressing(self._policy, attempt, self))
        except self._errors as error:
            raise error.final from error.__cause__

    def _note_failure(self, error: RestartError, seconds: float) -> None:
        """Only a destination that keeps failing runs against the timeout.

        Any other attempt may have hashed, waited for a lock or downloaded for any length of time,
        and its bytes are lost, so they are no progress.
        """
        if isinstance(error, DestinationError):
            self.own_progress = self._counters.done
        if not isinstance(error, DestinationError) or not self._failures:
            self.queued += seconds
        self._failures[type(error)] = self._failures.get(type(error), 0) + 1

    def handles(self, error: Exception) -> bool:
        if not isinstance(error, self._errors):
            return False
        return error.most_attempts is None or self._failures[type(error)] < error.most_attempts

    def retrying(self, event: RetryEvent) -> None:
        log_retry(self.name, event.error, event.delay)
        self._counters.retries += 1
        what = (
            "for the destination" if isinstance(event.error, DestinationError) else "to try again"
        )
        self._counters.wait(f"waiting {what}: {describe(event.error)}", event.delay)
