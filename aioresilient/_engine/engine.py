"""The one transfer engine. Every face of the package hands it a request, on the I/O loop."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator
from pathlib import Path

from aioresilient._engine.context import Context
from aioresilient._engine.kit import Kit, logger
from aioresilient._engine.manifest import Delivery, Inventory
from aioresilient._engine.single_flight import Sharing
from aioresilient._engine.spans import read_span
from aioresilient._model.entry import Entry
from aioresilient._model.failures import SourceChangedError
from aioresilient._model.manifest import Manifest
from aioresilient._model.ranges import ByteRange
from aioresilient._model.request import Request
from aioresilient._model.resolved import Resolved
from aioresilient._model.settings import Settings
from aioresilient._progress.tracker import ProgressTracker
from aioresilient._resolve.resolver import resolve
from aioresilient._tasks.crew import together
from aioresilient.errors import IntegrityError, ManifestError

_LISTINGS = 3
"""How often a source that keeps changing is listed."""


class Engine:
    """It is valid in the process that made it."""

    def __init__(self, settings: Settings) -> None:
        self._kit = Kit(settings)
        self._sharing = Sharing()
        self._calls = 0

    async def download(self, request: Request, tracker: ProgressTracker) -> list[Path]:
        """One path for each source."""
        async with self.context(request, tracker) as context:
            if all(isinstance(source, Manifest) for source in request.sources):
                try:
                    return await self._deliver(context, await _resolve_all(context))
                except SourceChangedError as change:
                    raise IntegrityError(
                        f"{change}, so the manifest is out of date; make it again"
                    ) from None
            for _ in range(_LISTINGS - 1):
                try:
                    return await self._deliver(context, await _resolve_all(context))
                except SourceChangedError as change:
                    logger.warning("Listing the source again: %s", change)
            return await self._deliver(context, await _resolve_all(context))

    async def resolve(self, request: Request, tracker: ProgressTracker) -> list[Resolved]:
        async with self.context(request, tracker) as context:
            return await _resolve_all(context, probing=True)

    async def deliver(self, resolved: Resolved, request: Request, tracker: ProgressTracker) -> Path:
        async with self.context(request, tracker) as context:
            return (await self._deliver(context, [resolved]))[0]

    async def survey(self, request: Request, tracker: ProgressTracker) -> list[Inventory]:
        """What is there already of each source. Nothing is written."""
        async with self.context(request, tracker) as context:
            deliveries = await _deliveries(context, await _resolve_all(context, probing=True))
            return await together(delivery.report() for delivery in deliveries)

    async def read(
        self, entry: Entry, span: ByteRange, request: Request, tracker: ProgressTracker
    ) -> bytearray:
        async with self.context(request, tracker) as context:
            return await read_span(context, entry, span)

    async def aclose(self) -> None:
        if self._kit.used_http:
            await self._kit.session.aclose()

    async def _deliver(self, context: Context, sources: list[Resolved]) -> list[Path]:
        deliveries = await _deliveries(context, sources)
        return await together(delivery.run(self._sharing) for delivery in deliveries)

    @contextlib.asynccontextmanager
    async def context(self, request: Request, tracker: ProgressTracker) -> AsyncIterator[Context]:
        """The span of one call, under its deadline."""
        deadline = asyncio.timeout(request.timeout)
        self._calls += 1
        keep_idle = False
        try:
            async with deadline:
                yield Context(self._kit, request, tracker)
            keep_idle = self._kit.settings.keep_idle
        except SourceChangedError as change:
            raise IntegrityError(f"{change}; run again once it has settled") from None
        except TimeoutError:
            if not deadline.expired():
                raise
            raise TimeoutError(
                f"the timeout of {request.timeout:g} s has passed; run again, which resumes"
            ) from None
        finally:
            self._calls -= 1
            if not self._calls and not keep_idle and self._kit.used_http:
                self._kit.session.close_idle()


async def _resolve_all(context: Context, *, probing: bool = False) -> list[Resolved]:
    sources, revision = context.request.sources, context.request.revision
    resolved = await together(resolve(context, source, probing=probing) for source in sources)
    if revision not in (None, "main") and not any(source.pin for source in resolved):
        logger.warning("The revision %r is ignored: only a repository on the Hub has one", revision)
    return resolved


async def _deliveries(context: Context, sources: list[Resolved]) -> list[Delivery]:
    if context.request.side_by_side:
        in_folder = (s for s in sources if s.pin is None or context.request.to is not None)
        for name, count in Counter(source.manifest.name for source in in_folder).items():
            if count > 1:
                raise ManifestError(
                    f"{count} sources would land under the name {name or 'files'!r}; "
                    "fetch them into separate destinations"
                )
    deliveries = await together(Delivery.of(context, source) for source in sources)
    context.tracker.expect([entry for delivery in deliveries for entry in delivery.entries])
    return deliveries
