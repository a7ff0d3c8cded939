"""What a parent and its worker tell each other. Calls and retries are known by number."""

import contextlib
import logging
import pickle
from typing import Any, Literal, NamedTuple

from aioresilient._model.events import Event
from aioresilient._model.request import Request
from aioresilient._model.settings import Settings
from aioresilient._progress.counters import Counters

Action = Literal["ready", "attempt", "retrying", "return", "raise"]

# From the parent.


class Configure(NamedTuple):
    settings: Settings


class LimitConnections(NamedTuple):
    most: int


class StartCall(NamedTuple):
    call: int
    request: Request
    environment: dict[str, str]
    log_level: int
    upload_to: str | None
    """None for a download."""


class CancelCall(NamedTuple):
    call: int


class RetryStep(NamedTuple):
    retry: int
    action: Action
    value: Any = None


# From the worker.


class Heartbeat(NamedTuple):
    load: float
    """The share of one core that its I/O loop has used of late."""
    received: int
    """Bytes, since it started."""


class Transferring(NamedTuple):
    """Where one file stands."""

    key: int
    path: str
    size: int | None
    counters: Counters
    over: bool


class Report(NamedTuple):
    call: int
    updates: list[Event | Transferring]
    general: Counters


class Log(NamedTuple):
    call: int
    record: logging.LogRecord


class Failure(NamedTuple):
    """An error and its cause, which a pickle would drop."""

    error: BaseException
    cause: BaseException | None

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        return cls(_portable(error), error.__cause__ and _portable(error.__cause__))

    def restored(self) -> BaseException:
        self.error.__cause__ = self.cause
        return self.error


class CallEnded(NamedTuple):
    call: int
    result: Any
    """A download's paths, or an upload's manifest."""
    failure: Failure | None


class RetryableState(NamedTuple):
    own_progress: int
    shared_progress: int
    time_cap: float | None
    queued: float


class Outcome(NamedTuple):
    """Of one attempt."""

    failure: Failure | None
    handled: bool
    state: RetryableState


class RetryOpened(NamedTuple):
    retry: int
    call: int
    name: str
    changes: tuple[tuple[str, Any], ...]
    """How its policy differs from the client's."""
    state: RetryableState
    first: Outcome | None
    """Its first attempt, if that was made without asking."""


class RetryAnswer(NamedTuple):
    retry: int
    value: bool | Outcome


class RetryClosed(NamedTuple):
    retry: int


def _portable(error: BaseException) -> BaseException:
    with contextlib.suppress(Exception):
        copy: BaseException = pickle.loads(pickle.dumps(error))
        return copy
    return RuntimeError(f"{type(error).__name__}: {error}")
