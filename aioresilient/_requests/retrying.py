"""The engine's use of the combinator: queueing for a slot, judging silence, and giving up."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import TypeVar, cast
from weakref import WeakKeyDictionary

from aioresilient._engine.kit import Kit, logger
from aioresilient._model.failures import TransientError
from aioresilient._model.paths import printable
from aioresilient._progress.tracker import Counters
from aioresilient._requests.host import Host, Owner, Slot
from aioresilient._retry import ProgressProbe, RetryEvent, call_while_progressing, is_transient
from aioresilient._retry.decision import LONGEST_ASKED_WAIT
from aioresilient.errors import CircuitOpenError, NotFoundError, TransferError, UnavailableError

T = TypeVar("T")

LONGEST_SILENCE = 60.0
_WARN_EVERY = 30.0
_warned_until: WeakKeyDictionary[Host, float] = WeakKeyDictionary()


class Effort(ProgressProbe):
    """One run of attempts. It is the combinator's `Headway`."""

    def __init__(
        self, kit: Kit, tally: Counters, hosts: list[Host], *, limit: float | None = None
    ) -> None:
        self.gained = 0
        self.excused = 0.0
        self.hosts = hosts
        self._urgent = False
        self._kit = kit
        self._tally = tally
        self._limit = limit or math.inf

    @property
    def own(self) -> int:
        return self.gained

    @property
    def queued(self) -> float:
        return self.excused

    @property
    def shared(self) -> int:
        return self._tally.moved

    @property
    def time_cap(self) -> float:
        return self._limit if self._answered else min(self._kit.settings.first_answer, self._limit)

    @property
    def _answered(self) -> bool:
        return any(map(self._kit.has_answered, self.hosts))

    def retrying(self, event: RetryEvent) -> None:
        if event.delay and not self._tally.waiting:
            self._tally.wait(f"waiting to try again: {describe(event.error)}", event.delay)

    async def run(self, attempt: Callable[[], Awaitable[T]], name: str) -> T:
        try:
            return cast(T, await call_while_progressing(self._kit.settings.policy, attempt, self))
        except Exception as error:
            if is_transient(error) or isinstance(error, CircuitOpenError):
                raise self.giving_up(error, name) from error
            raise

    def asks_too_much(self, error: Exception) -> bool:
        return _asked(error) > min(self._limit, LONGEST_ASKED_WAIT)

    def giving_up(self, error: Exception, name: str) -> UnavailableError:
        advice = "run again later, which resumes"
        if self.asks_too_much(error):
            advice = f"it asks for a wait of {_asked(error):,.0f} s, so run again then"
        elif not self._answered:
            advice = "it never answered, so check the address, the network and any proxy"
        reason = describe(error)
        if reason.startswith(f"{name} "):
            reason = f", which{reason.removeprefix(name)}"
        else:
            reason = f" ({reason.removeprefix(f'{name}: ')})"
        return UnavailableError(f"gave up on {name}{reason}; {advice}")

    async def slot(self, host: Host, owner: Owner, *, has_choice: bool = False) -> Slot | None:
        """Queue for the host. That is no lack of progress, unless the whole pool stands still.

        With a choice, the wait ends in None when the host fails another request.
        """
        pool, since = self._kit.pool, monotonic()
        moved, urgent, self._urgent = pool.moved, self._urgent, False
        if host.paused_until > since:
            self._tell_of_pause(host)
        stream = await pool.acquire(host, owner, urgent=urgent, has_choice=has_choice)
        if pool.moved != moved or host.paused_until > since:
            self.excused += monotonic() - since
        return stream

    def silence(self, host: Host, endured: float) -> float:
        """How long to wait for a byte, after a wait of `endured` seconds has failed."""
        settings = self._kit.settings
        wait = max(2 * endured, 3 * host.latency)
        if endured:  # One last try that fills the time is better than one that overruns it.
            left = self.time_cap - endured
            wait = min(wait, left) if self._answered or left == math.inf else left
        wait = max(settings.silence, min(wait, LONGEST_SILENCE))
        policy = settings.policy
        return min(policy.attempt_timeout or wait, policy.timeout or math.inf)

    def note_failure(self, host: Host, error: Exception) -> None:
        """Tell the pool what a failure says about the host."""
        now = monotonic()
        self._urgent = True
        self._tally.retries += 1
        host.note_failure()
        if isinstance(error, TransientError) and error.pushback:
            host.answered = True
            host.growth.push_back(now, len(host.streams) + 1)
        pause = _asked(error) if _asked(error) <= LONGEST_ASKED_WAIT else 0.0
        if pause and host.paused_until <= now:
            logger.warning("%s asks for a pause of %.0f s", host.name, pause)
        # Even a pause of no length sends those who queue for it, and have a choice, elsewhere.
        self._kit.pool.pause(host, pause)
        if pause:
            self._tell_of_pause(host)

    def _tell_of_pause(self, host: Host) -> None:
        self._tally.wait(
            f"waiting out a rate limit of {host.name}", host.paused_until - monotonic()
        )


def _asked(error: Exception) -> float:
    return (isinstance(error, TransientError) and error.retry_after) or 0.0


def tell_of_leaving(host: Host, path: str, reason: Exception) -> None:
    """A host that fails thousands of files is worth a warning now and then, not one for each."""
    now, news = monotonic(), not isinstance(reason, NotFoundError)
    if news and isinstance(reason, TransferError):
        news = now >= _warned_until.get(host, 0.0)
        if news:
            _warned_until[host] = now + _WARN_EVERY
    log = logger.warning if news else logger.info
    log("Trying another place for %s: %s", printable(path), reason)


def describe(error: BaseException) -> str:
    return printable(str(error) or type(error).__name__).rstrip(".")


class Errand:
    """A request that belongs to no file, such as for a page of a listing."""

    streams = 0

    def __init__(self, kit: Kit, tally: Counters, host: str, *, limit: float | None = None) -> None:
        self._host = kit.pool.host(host)
        self._effort = Effort(kit, tally, [self._host], limit=limit)
        self._kit = kit
        self._endured = 0.0

    async def run(self, request: Callable[[float], Awaitable[T]], name: str) -> T:
        """`request` makes one try, and is told for how long to bear silence."""
        effort, host = self._effort, self._host

        async def attempt() -> T:
            stream = await effort.slot(host, self)
            assert stream is not None
            silence, since = effort.silence(host, self._endured), monotonic()
            try:
                result = await request(silence)
            except Exception as error:
                if is_transient(error):
                    effort.note_failure(host, error)
                    if (waited := monotonic() - since) >= 0.9 * silence:
                        self._endured = waited
                raise
            finally:
                self._kit.pool.release(stream)
            host.answered = True
            host.note_success()
            return result

        return await effort.run(attempt, name)


async def while_heard(
    request: Callable[[Callable[[], None]], Awaitable[T]], silence: float, name: str
) -> T:
    """Await `request`, which calls its argument at each sign of life, unless it falls silent."""
    alarm, loop = asyncio.timeout(silence), asyncio.get_running_loop()

    def heard() -> None:
        if not alarm.expired():
            alarm.reschedule(loop.time() + silence)

    try:
        async with alarm:
            return await request(heard)
    except TimeoutError:
        if not alarm.expired():
            raise
        raise TransientError(f"{name} was silent for {silence:.0f} s") from None
