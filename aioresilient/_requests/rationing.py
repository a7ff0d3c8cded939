"""Telling a server that rations requests from one that denies the file.

Either may answer 403, or even 404. A refusal is in doubt if we have asked for more than one plain
request would: others are open beside it, or came before it. It is then retried as a 429 is, beside
fewer and fewer others, and is final once that has not helped.
"""

import math

from aioresilient._model.failures import TransientError
from aioresilient._requests.host import Host, Slot

_DOUBTS = 5
_DOUBTS_IF_SERVED = 9
"""With the default backoff they span about one second, and five."""


class RationedError(TransientError):
    def __init__(self, refusal: Exception) -> None:
        super().__init__(str(refusal).partition(";")[0], pushback=True)
        self.refusal = refusal
        """What the caller gets if there is no further attempt."""


class RefusalHistory:
    """The unexplained refusals of one request's attempts."""

    def __init__(self) -> None:
        self._fewest_others = math.inf
        self._despite_fewer = 0
        self._served_then: int | None = None
        """The host's `served_after_refusal` at our last refusal."""

    def in_doubt(self, slot: Slot, *, file_served: bool) -> bool:
        """Count a refusal. `file_served` says that other requests did get bytes of this file."""
        others = len(slot.host.slots) - 1
        if not others and slot.host.name not in slot.caller.served_by:
            return False
        before, self._served_then = self._served_then, slot.host.served_after_refusal
        if before not in (None, self._served_then):
            self._despite_fewer = 0  # It does ration, and it has been another request's turn.
        if not others or others < self._fewest_others:
            self._despite_fewer += 1
        self._fewest_others = min(self._fewest_others, others)
        return self._despite_fewer <= (_DOUBTS_IF_SERVED if file_served else _DOUBTS)

    def note_success(self, host: Host) -> None:
        host.served_after_refusal += self._served_then is not None
