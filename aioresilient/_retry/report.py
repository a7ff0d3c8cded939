"""Telling of retries: the event, the log, and the note on an error that was given up on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from aioresilient._retry.chain import causes
from aioresilient._retry.decision import Limit
from aioresilient._retry.events import Reason, logger

_GAVE_UP = "aioresilient gave up"

REASONS: dict[Limit, Reason] = {
    Limit.ATTEMPTS: "attempts",
    Limit.TIME: "timeout",
    Limit.OUTER_TIME: "timeout",
    Limit.NO_PROGRESS: "timeout",
    Limit.ASKED_WAIT: "asked_wait",
    Limit.BUDGET: "budget",
    Limit.BREAKER: "breaker",
}


@dataclass(frozen=True, slots=True)
class RetryEvent:
    """An attempt has failed, and another will follow after `delay`."""

    error: Exception
    """What it raised, or a stand-in if `on_result` rejected what it returned."""
    attempt: int
    """Its number, from 1."""
    delay: float
    """Seconds until the next attempt."""
    elapsed: float
    """Seconds since the first attempt began."""
    name: str = ""
    """The policy's `name`, or else the function's qualified name, or "block" in the block form."""
    result: Any = None
    """The value that `on_result` rejected, if any."""


class RejectedResult(Exception):
    """Stands in for an error when `on_result` has rejected a value. It is never raised."""

    def __init__(self, response: object) -> None:
        super().__init__("on_result rejected the returned value")
        self.response = response
        """Named as in HTTP clients' errors, so that its `Retry-After` is found in the same way."""


def rejected_value(failure: Exception) -> Any:
    return failure.response if isinstance(failure, RejectedResult) else None


def announce(event: RetryEvent, listener: Callable[[RetryEvent], object] | None) -> None:
    # The error's class but not its text, which for HTTP errors holds a URL and its signature.
    logger.debug(
        "Attempt %d of %s failed with %s; trying again in %.3g s",
        *(event.attempt, event.name, type(event.error).__name__, event.delay),
    )
    if listener is None:
        return
    try:
        listener(event)
    except Exception:
        logger.exception("The on_retry callback of %s failed; the retries go on", event.name)


def note_giving_up(error: Exception, name: str, made: int, elapsed: float, limit: Limit) -> None:
    count = "1 attempt" if made == 1 else f"{made} attempts"
    note = f"{_GAVE_UP} on {name} after {count} in {elapsed:.2f} s: {limit.value}."
    logger.debug("%s", note)
    # Not add_note: that fails on a frozen dataclass, and piles up on an error that is raised often.
    others = [old for old in getattr(error, "__notes__", ()) if not _is_ours(old)]
    vars(error)["__notes__"] = [*others, note]


def was_given_up_on(error: BaseException) -> bool:
    """Whether a policy has given up on `error` or its cause, also in another process."""
    return any(_is_ours(note) for link in causes(error) for note in getattr(link, "__notes__", ()))


def _is_ours(note: object) -> bool:
    return isinstance(note, str) and note.startswith(_GAVE_UP)
