"""Reading a small document, such as a checksum list, from any source into memory."""

from collections.abc import Callable
from contextlib import closing

from aioresilient._model.entry import Entry
from aioresilient._sources.base import Retrier, Source, retried
from aioresilient.errors import ManifestError

_BUFFER = 128 << 10


async def read_document(url: str, source: Source, retrier: Retrier, *, limit: int) -> bytes:
    await source.prepare(url)
    reader = source.reader(url, Entry(path="document", urls=(url,)))

    async def read(on_data: Callable[[], None]) -> bytes:
        content, buffer = bytearray(), memoryview(bytearray(_BUFFER))
        with closing(await reader.open(None)) as reply:
            while max(len(content), reply.size or 0) <= limit:
                on_data()
                if not (count := await reply.readinto(buffer)):
                    return bytes(content)
                content += buffer[:count]
        raise ManifestError(
            f"{reader.name:.200} is larger than the limit of {limit >> 20} MiB; check the URL"
        )

    least = source.reply_timeout
    return await retried(retrier, read, reader.host, reader.name, least_timeout=least)
