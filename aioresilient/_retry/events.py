"""What a policy tells its `on_event`, and the listeners that hear every policy in the process."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

logger = logging.getLogger("aioresilient.retry")

Kind: TypeAlias = Literal["retry", "hedge", "wait", "give_up", "breaker"]
Reason: TypeAlias = Literal["attempts", "timeout", "asked_wait", "budget", "breaker"]
State: TypeAlias = Literal["closed", "open", "half-open"]


@dataclass(frozen=True, slots=True, kw_only=True)
class PolicyEvent:
    """Something that a policy did, other than a call that went straight through."""

    kind: Kind
    """A retry will follow, a hedge starts, a wait in a `RateLimit`'s queue has ended, the policy
    gives up, or its breaker has changed state."""
    name: str
    """The policy's `name`, or else the function's, "block" or "transfer"."""
    attempt: int = 0
    """How many attempts the call has started."""
    elapsed: float = 0.0
    """Seconds since the call began."""
    delay: float = 0.0
    """Seconds until the retry, or that the wait took."""
    error: Exception | None = None
    """What is retried or given up on. A stand-in, if `on_result` rejected a value."""
    result: Any = None
    """The value that `on_result` rejected, if any."""
    reason: Reason | None = None
    """Which limit made the policy give up."""
    state: State | None = None
    """The breaker's new state."""


Listener: TypeAlias = Callable[[PolicyEvent], object]

listeners: list[Listener] = []
"""Called with the events of every policy, in the task or thread of the call."""


def emit(on_event: Listener | None, name: str, kind: Kind, **details: Any) -> None:
    if on_event is None and not listeners:
        return
    event = PolicyEvent(kind=kind, name=name, **details)
    for listener in [*listeners] if on_event is None else [on_event, *listeners]:
        try:
            listener(event)
        except Exception:
            logger.exception("The on_event callback of %s failed; the call goes on", name)


def emit_state(on_event: Listener | None, name: str, state: State) -> None:
    logger.debug("The circuit breaker of %s is now %s", name, state)
    emit(on_event, name, "breaker", state=state)
