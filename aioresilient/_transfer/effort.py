"""The engine's use of the combinator: queueing for a slot, judging silence, and giving up."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import TypeVar

from aioresilient._plan.paths import printable
from aioresilient._retry import RetryEvent, call_while_progressing, is_transient
from aioresilient._retry.decision import LONGEST_ASKED_WAIT
from aioresilient._sources.base import Hiccup
from aioresilient._transfer.host import Host, Owner, Stream
from aioresilient._transfer.kit import Kit, logger
from aioresilient._transfer.tracker import Tally
from aioresilient.errors import CircuitOpenError, UnavailableError

T = TypeVar("T")

_LONGEST_SILENCE = 60.0


class Effort:
    """One run of attempts. It is the combinator's `Headway`."""

    def __init__(self, kit: Kit, tally: Tally, host: Host, *, limit: float | None = None) -> None:
        self.own = 0
        self.excused = 0.0
        self.host = host
        self.has_failed = False
        self._kit = kit
        self._tally = tally
        self._limit = limit

    @property
    def shared(self) -> int:
        return self._tally.moved

    @property
    def patience(self) -> float | None:
        if self._kit.has_answered(self.host):
            return self._limit
        return min(self._kit.settings.first_answer, self._limit or math.inf)

    def waiting(self, event: RetryEvent) -> None:
        self._tally.retries += 1
        if event.delay and not self._tally.waiting:
            self._tally.wait(f"waiting to try again: {describe(event.error)}", event.delay)

    async def run(self, attempt: Callable[[], Awaitable[T]], name: str) -> T:
        try:
            return await call_while_progressing(self._kit.settings.policy, attempt, self)
        except Exception as error:
            if is_transient(error) or isinstance(error, CircuitOpenError):
                raise self._giving_up(error, name) from error
            raise

    def _giving_up(self, error: Exception, name: str) -> UnavailableError:
        advice = "run again later, which resumes"
        if isinstance(error, Hiccup) and (error.retry_after or 0) > LONGEST_ASKED_WAIT:
            advice = f"the server asks for a wait of {error.retry_after:,.0f} s, so run again then"
        elif not self._kit.has_answered(self.host):
            advice = "it never answered, so check the address, the network and any proxy"
        reason = describe(error)
        return UnavailableError(
            f"gave up because {reason}; {advice}"
            if name in reason
            else f"gave up on {name} because {reason}; {advice}"
        )

    async def slot(self, host: Host, owner: Owner, *, has_choice: bool = False) -> Stream | None:
        """Queue for the host. That is no lack of progress, unless the whole pool stands still."""
        pool, since, self.host = self._kit.pool, monotonic(), host
        moved = pool.moved
        if host.paused_until > since:
            self._tell_of_pause(host)
        stream = await pool.acquire(host, owner, urgent=self.has_failed, has_choice=has_choice)
        if pool.moved != moved or host.paused_until > since:
            self.excused += monotonic() - since
        return stream

    def silence(self, endured: float) -> float:
        """How long to wait for a byte, after a wait of `endured` seconds has failed."""
        settings = self._kit.settings
        wait = max(settings.silence, min(max(2 * endured, 3 * self.host.latency), _LONGEST_SILENCE))
        if endured and not self._kit.has_answered(self.host):
            wait = max(wait, settings.first_answer - endured)
        policy = settings.policy
        return min(policy.attempt_timeout or wait, policy.timeout or math.inf)

    def note_failure(self, error: Exception) -> None:
        """Tell the pool what a failure says about the host."""
        host, now = self.host, monotonic()
        self.has_failed = True
        host.note_failure()
        if not isinstance(error, Hiccup):
            return
        if error.pushback:
            host.answered = True
            host.growth.push_back(now, len(host.streams) + 1)
        if error.retry_after and error.retry_after <= LONGEST_ASKED_WAIT:
            if host.paused_until <= now:
                logger.warning("%s asks for a pause of %.0f s", host.name, error.retry_after)
            self._kit.pool.pause(host, error.retry_after)
            self._tell_of_pause(host)

    def _tell_of_pause(self, host: Host) -> None:
        self._tally.wait(
            f"waiting out a rate limit of {host.name}", host.paused_until - monotonic()
        )


def describe(error: BaseException) -> str:
    return printable(str(error) or type(error).__name__).rstrip(".")


class Errand:
    """A request that belongs to no file, such as for a page of a listing."""

    streams = 0

    def __init__(self, kit: Kit, tally: Tally, host: str, *, limit: float | None = None) -> None:
        self.effort = Effort(kit, tally, kit.pool.host(host), limit=limit)
        self._kit = kit
        self._endured = 0.0

    async def run(self, request: Callable[[float], Awaitable[T]], name: str) -> T:
        """`request` makes one try, and is told for how long to bear silence."""

        async def attempt() -> T:
            effort = self.effort
            stream = await effort.slot(effort.host, self)
            assert stream is not None
            silence, since = effort.silence(self._endured), monotonic()
            try:
                result = await request(silence)
            except Exception as error:
                if is_transient(error):
                    effort.note_failure(error)
                    if monotonic() - since >= 0.9 * silence:
                        self._endured = silence
                raise
            finally:
                self._kit.pool.release(stream)
            effort.host.answered = True
            effort.host.note_success()
            return result

        return await self.effort.run(attempt, name)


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
        raise Hiccup(f"{name} was silent for {silence:.0f} s") from None
