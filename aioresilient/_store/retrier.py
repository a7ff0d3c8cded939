"""Blocking calls on a destination's disk: in threads, and under the retry policy."""

import errno
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar, TypeVarTuple

from aioresilient._model.failures import ClaimConflictError, DestinationError, PartialFileLostError
from aioresilient._model.paths import printable, quoted
from aioresilient._progress.counters import Counters
from aioresilient._progress.log import describe
from aioresilient._requests.restart import Restart
from aioresilient._retry import Retry, is_transient_storage_error
from aioresilient._store.volume import disk_error
from aioresilient._tasks.pools import disk_threads
from aioresilient.errors import DiskError

T = TypeVar("T")
Args = TypeVarTuple("Args")


def destination_error(error: OSError | ClaimConflictError, folder: str, needed: int) -> Exception:
    """What a failure means of a destination that still had `needed` bytes to take."""
    if isinstance(error, ClaimConflictError):
        message = f"another process has begun the same file in {printable(folder)}"
        return DestinationError(message, DiskError(f"{message}; run again"))
    final = disk_error(error, folder, needed)
    if isinstance(error, FileNotFoundError):
        return PartialFileLostError(describe(error), final)
    # Descriptors come free again, and the engine opens fewer files once it has counted them.
    passes = error.errno in (errno.EMFILE, errno.ENFILE) or is_transient_storage_error(error)
    return DestinationError(describe(error), final) if passes else final


class DiskRetrier:
    def __init__(self, policy: Retry, counters: Counters) -> None:
        """`policy` is one for restarts, which has no breaker and no limit."""
        # These calls make no request, so the rules that spare a server do not apply.
        self._policy = replace(policy, on=DestinationError, budget=None)
        self._counters = counters

    async def run(self, folder: str, function: Callable[[*Args], T], *args: *Args) -> T:
        async def attempt() -> T:
            try:
                return await disk_threads.run(function, *args)
            except OSError as error:
                raise destination_error(error, folder, 0) from error
            except UnicodeEncodeError as error:
                raise DiskError(
                    f"{quoted(error.object)} cannot be named in this locale; set PYTHONUTF8=1"
                ) from None

        restart = Restart(self._policy, (DestinationError,), self._counters, printable(folder))
        return await restart.run(attempt)
