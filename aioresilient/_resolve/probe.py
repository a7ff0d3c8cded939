"""Asking a place for a file's size and version, without fetching the file."""

import asyncio
from dataclasses import replace

from aioresilient._engine.context import Context
from aioresilient._model.entry import Entry
from aioresilient._model.urls import origin_of, redact
from aioresilient._requests.retrying import Errand, while_heard
from aioresilient.errors import IntegrityError, TransferError, UnavailableError

_PATIENCE = 5.0


async def probe(context: Context, entry: Entry, url: str) -> Entry:
    """The entry with the size and the version that `url` has now."""
    if context.is_on_hub(url):
        await context.authorize()
    reader = context.place(replace(entry, size=None, version=None), url).reader

    async def request(silence: float) -> Entry:
        reply = await while_heard(lambda _: reader.open((0, 1)), silence, reader.name)
        reply.close()
        return replace(entry, size=reply.size, version=reply.version)

    return await Errand(context.kit, context.tracker.asking, reader.host).run(request, reader.name)


async def confirm_empty(context: Context, entry: Entry) -> None:
    """An empty file takes no request, but a size of 0 that was typed may be a placeholder."""
    failures: list[TransferError] = []
    for url in context.reachable(entry):
        try:
            size = (await probe(context, entry, url)).size
        except TransferError as error:
            failures.append(error)
            continue
        if not size:
            return
        message = f"{redact(url)} has {size:,} bytes and not 0; correct the manifest"
        failures.insert(0, IntegrityError(message))
    if failures:
        raise failures[0]


class Inquiry:
    """Probes whose answers only add detail: a failure is no error, and a dead host is let be."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._dead: set[str] = set()

    async def ask(self, entry: Entry, url: str) -> Entry | None:
        if origin_of(url) in self._dead or url not in self._context.reachable(entry):
            return None
        try:
            async with asyncio.timeout(_PATIENCE):
                return await probe(self._context, entry, url)
        except (TimeoutError, UnavailableError):
            self._dead.add(origin_of(url))
        except TransferError:
            pass
        return None
