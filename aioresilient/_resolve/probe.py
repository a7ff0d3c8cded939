"""Asking a URL for a file's size and version, without fetching the file."""

import asyncio
from dataclasses import replace

from aioresilient._model.entry import Entry
from aioresilient._model.urls import origin_of, redact
from aioresilient._sources.base import Reply, Retrier, first_reply
from aioresilient._sources.table import SourceTable
from aioresilient.errors import IntegrityError, TransferError, UnavailableError

PROBES_AT_ONCE = 16
_OPTIONAL_TIMEOUT = 5.0


async def probe(entry: Entry, url: str, sources: SourceTable, retrier: Retrier) -> Entry:
    """The entry with the size and the version that `url` has now."""
    return _described(entry, await _first_reply(entry, url, sources, retrier))


def _described(entry: Entry, reply: Reply) -> Entry:
    split = entry.split and not reply.weak
    return replace(entry, size=reply.size, version=reply.version, split=split)


async def _first_reply(entry: Entry, url: str, sources: SourceTable, retrier: Retrier) -> Reply:
    source = sources.of(url)
    await source.prepare(url)
    reader = source.reader(url, replace(entry, size=None, version=None))
    return await first_reply(source, reader, retrier)


async def confirm_empty(entry: Entry, sources: SourceTable, retrier: Retrier) -> None:
    """An empty file takes no request, but a size of 0 that was typed may be a placeholder."""
    failures: list[TransferError] = []
    for url in sources.online_urls(entry):
        try:
            size = (await probe(entry, url, sources, retrier)).size
        except TransferError as error:
            failures.append(error)
            continue
        if not size:
            return
        message = f"{redact(url)} has {size:,} bytes and not 0; correct the manifest"
        failures.insert(0, IntegrityError(message))
    if failures:
        raise failures[0]


class OptionalProbes:
    """Probes whose answers only add detail. A failure is no error; a dead host is asked once."""

    def __init__(self, sources: SourceTable, retrier: Retrier) -> None:
        self._sources = sources
        self._retrier = retrier
        self._dead: set[str] = set()

    async def ask(self, entry: Entry, url: str) -> Entry | None:
        reply = await self.reply(entry, url)
        return None if reply is None else _described(entry, reply)

    async def reply(self, entry: Entry, url: str) -> Reply | None:
        """To a request for the first byte. It is closed."""
        if origin_of(url) in self._dead or self._sources.of(url).offline:
            return None
        try:
            async with asyncio.timeout(_OPTIONAL_TIMEOUT):
                return await _first_reply(entry, url, self._sources, self._retrier)
        except (TimeoutError, UnavailableError):
            self._dead.add(origin_of(url))
        except TransferError:
            pass
        return None
