"""Fetching a claimed file until its bytes are right: which places to use, and in what order.

With a digest, all places share the first round. If that gives wrong bytes, each gets a round to
itself, which shows who is to blame. Without a digest nothing could show that, so places never mix.
"""

import contextlib
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from time import monotonic

from aioresilient._engine.context import Context
from aioresilient._engine.kit import disk_threads, logger
from aioresilient._engine.ranges.downloader import Fetch
from aioresilient._engine.ranges.mirror import Place
from aioresilient._engine.ranges.small import SmallRead
from aioresilient._engine.ranges.state import Assembly, SizeMismatchError, Stop
from aioresilient._engine.sinks import DiskSink, MemorySink, Sink
from aioresilient._model.digest import Digest
from aioresilient._model.failures import SourceChangedError
from aioresilient._model.paths import printable
from aioresilient._model.ranges import RangeSet
from aioresilient._progress.tracker import Counters
from aioresilient._requests.retrying import tell_of_leaving
from aioresilient._sources.base import Decoding
from aioresilient._store.claim import SMALL, Claim
from aioresilient._store.layout import ContentId, identity_of
from aioresilient._store.partial import PartialFile
from aioresilient.errors import (
    DiskError,
    IntegrityError,
    NotFoundError,
    TransferError,
    UnavailableError,
)

_TRIES = 3
_PATIENCE_WITH_CHOICE = 5.0


@dataclass(frozen=True, slots=True)
class Arrived:
    """A whole copy on this machine."""

    paths: tuple[str, ...]
    """It is at one of these."""
    size: int | None = None
    content: ContentId | None = None


class DigestMismatchError(Exception):
    def __init__(self, names: str, expected: Digest, actual: str) -> None:
        found = replace(expected, hex=actual)
        super().__init__(f"the bytes from {names} have {found} and not {expected}")


class Rounds:
    def __init__(self, context: Context, claim: Claim, tally: Counters) -> None:
        self._context = context
        self._claim = claim
        self._entry = claim.entry
        self._tally = tally
        self._fetch: Fetch | None = None
        self._suspects: list[tuple[str, RangeSet, bytes]] = []
        """Who gave which bytes to a file that came out wrong, and their hash."""
        self._faults: set[str] = set()

    async def run(self, nearby: Sequence[Arrived]) -> Arrived:
        for copy in nearby:
            with contextlib.suppress(
                NotFoundError, SourceChangedError, SizeMismatchError, DigestMismatchError
            ):
                if self._entry.digest or copy.content:
                    return await self._copy(copy)
        places = self._context.places(self._entry)
        if self._entry.digest is None:
            return await self._one_by_one(self._best_first(places), tries=_TRIES)
        try:
            return await self._first_round(places, self._entry.digest)
        except (SourceChangedError, SizeMismatchError, DigestMismatchError) as failure:
            self._tell_of_fault(failure)
        places.sort(key=lambda place: place.spans.total)
        return await self._one_by_one([place.url for place in places], tries=_TRIES - 1)

    async def _first_round(self, places: list[Place], expected: Digest) -> Arrived:
        kit, claim, size = self._context.kit, self._claim, self._entry.size
        if not size or not claim.small or len(places) > 1 or kit.pool.max_rate:
            return await self._round(places, str(expected))
        data = await SmallRead(kit, places[0], self._entry, self._tally).run()
        if len(data) < size:
            places[0].spans.add(0, len(data))
            return await self._round(places, str(expected), start=data)
        if (actual := expected.of(data)) != expected.hex:
            raise DigestMismatchError(places[0].reader.name, expected, actual)
        content = ContentId(str(expected))
        await kit.small_files.run((claim, data, content))
        return Arrived(claim.layout.locations(self._entry), size, content)

    def _tell_of_fault(self, fault: Exception) -> None:
        if str(fault) not in self._faults:
            self._faults.add(str(fault))
            logger.warning("Fetching %s again: %s", printable(self._entry.path), fault)

    async def _copy(self, copy: Arrived) -> Arrived:
        content = copy.content or ContentId(str(self._entry.digest))
        for path in copy.paths[:-1]:
            with contextlib.suppress(NotFoundError):
                return await self._round([self._context.local_place(path)], content)
        return await self._round([self._context.local_place(copy.paths[-1])], content)

    def _best_first(self, places: list[Place]) -> list[str]:
        """A place whose bytes are here in part or whole comes first, and a failing one last."""
        claim, now = self._claim, monotonic()
        begun = {other.header.identity for other in claim.leftovers if other.header}
        begun |= {claim.known.identity} if claim.known else set()

        def rank(place: Place) -> tuple[bool, bool]:
            failing = now < max(place.host.shunned_until, place.host.paused_until)
            return failing, bool(begun) and identity_of(None, place.url) not in begun

        return [place.url for place in sorted(places, key=rank)]

    async def _one_by_one(self, urls: list[str], *, tries: int) -> Arrived:
        """Give each place up to `tries` rounds alone, in turn.

        The last is one plain request, which also serves where ranges come wrong, or each with
        another validator.
        """
        entry = self._entry
        queue = deque((url, 1) for url in urls)
        worst: Exception | None = None
        while queue:
            url, tried = queue.popleft()
            patience = _PATIENCE_WITH_CHOICE if tried == 1 and len(urls) > 1 else None
            place = self._context.place(entry, url)
            if entry.digest and tried == 1 and isinstance(place.reader, Decoding):
                place.reader.decodes = False  # The first round's guess may have been the fault.
            try:
                identity = identity_of(entry.digest, url)
                return await self._round([place], identity, patience, split=tried < tries)
            except DiskError:
                raise
            except (
                SourceChangedError,
                SizeMismatchError,
                DigestMismatchError,
                TransferError,
            ) as failure:
                wrong = not isinstance(failure, TransferError)
                if wrong and entry.digest is None and entry.version and url == entry.urls[0]:
                    raise SourceChangedError(str(failure)) from None  # Its listing is out of date.
                if tried < tries if wrong else patience and isinstance(failure, UnavailableError):
                    queue.append((url, tried + 1))
                if queue and wrong:
                    self._tell_of_fault(failure)
                elif queue:
                    tell_of_leaving(place.host, entry.path, failure)
                if worst is None or _weight(failure) >= _weight(worst):
                    worst = failure
        if isinstance(worst, TransferError):
            raise worst
        if isinstance(worst, SourceChangedError):
            raise IntegrityError(f"{worst}; run again once it has settled")
        raise IntegrityError(f"{worst}; nothing was published, so check the source and any proxy")

    async def _round(
        self,
        places: list[Place],
        origin: str | ContentId,
        patience: float | None = None,
        *,
        split: bool = True,
        start: memoryview | None = None,
    ) -> Arrived:
        """Fetch, verify and publish. `origin` is the bytes' identity, or all that a copy is."""
        identity = origin if isinstance(origin, str) else origin.identity
        file = self._assembly(origin, split=split)
        self._fetch = Fetch(self._context.kit, file, places, patience=patience)
        keep = True
        try:
            await self._prepare(file, identity)
            if start:
                await file.start_with(start)
            await self._fetch.run()
            content = ContentId(identity, file.version) if isinstance(origin, str) else origin
            if not file.unchanged:
                assert file.sink is not None
                assert file.size is not None
                await self._verify(file.sink, file.size, places)
                await file.sink.publish(content, file.size)
            return Arrived(self._claim.layout.locations(self._entry), file.size, content)
        except (SourceChangedError, DigestMismatchError):
            keep = False
            raise
        finally:
            if file.sink is not None:
                await file.sink.close(keep=keep)

    def _assembly(self, origin: str | ContentId, *, split: bool) -> Assembly:
        claim, known = self._claim, self._claim.known
        entry = self._entry if split else replace(self._entry, split=False)

        async def open_sink(size: int | None, version: str | None) -> Sink:
            if size is not None and size <= SMALL:
                return MemorySink(self._context.kit, claim)
            content = ContentId(origin, version) if isinstance(origin, str) else origin
            return self._on_disk(
                await disk_threads.run(claim.begin, content, size, undo=PartialFile.discard)
            )

        version = known.version if known and known.identity == origin else None
        return Assembly(entry, self._tally, open_sink, known_version=version)

    def _on_disk(self, partial: PartialFile) -> DiskSink:
        assert self._fetch is not None
        return DiskSink(self._claim, partial, self._fetch.fail)

    async def _prepare(self, file: Assembly, identity: str) -> None:
        """Resume if possible. A file that needs nothing from its first reply starts at once."""
        claim, entry = self._claim, self._entry
        if claim.leftovers and (
            partial := await disk_threads.run(claim.resume, identity, undo=_leave)
        ):
            file.resume(self._on_disk(partial), partial.checkpoint.size, partial.checkpoint.version)
        elif entry.size == 0 or (entry.size is not None and entry.digest is not None):
            file.version = entry.version if entry.digest is None else None
            try:
                await file.open_sink()
            except Stop as stopped:
                raise stopped.__cause__ or stopped from None

    async def _verify(self, sink: Sink, size: int, places: list[Place]) -> None:
        expected = self._entry.digest
        if expected is None:
            return
        actual = await sink.digest(expected, size)
        if actual != expected.hex:
            givers = [place for place in places if place.spans]
            if len(givers) > 1:
                self._suspects = [
                    (place.reader.name, place.spans, await sink.fingerprint(place.spans))
                    for place in givers
                ]
            names = " and ".join(place.reader.name for place in givers) or self._entry.path
            raise DigestMismatchError(names, expected, actual)
        for name, spans, fingerprint in self._suspects:
            if fingerprint != await sink.fingerprint(spans):
                logger.warning("%s sent wrong bytes, which another place has made good", name)


def _leave(partial: PartialFile | None) -> None:
    if partial is not None:
        partial.release(partial.checkpoint)


def _weight(failure: Exception) -> int:
    """How much a failure says about why no place could give the file."""
    return (
        0 if isinstance(failure, NotFoundError) else 1 if isinstance(failure, TransferError) else 2
    )
