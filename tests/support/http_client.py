"""Shorthands for tests of the HTTP source."""

from aioresilient._sources.http.reader import HttpReader


async def get(session, url, credentials=None, **options):
    options = {"limit": 8 << 20, "silence": 30, **options}
    return await session.get(url, credentials or {}, **options)


def reader_of(session, url, credentials=None, **options):
    options = {"size": None, "version": None, "has_digest": False, "locate": False, **options}
    return HttpReader(session, url, credentials or {}, **options)


async def drain(reply, piece=50_000):
    content, buffer = bytearray(), memoryview(bytearray(piece))
    try:
        while count := await reply.readinto(buffer):
            content += buffer[:count]
    finally:
        reply.close()
    return bytes(content)


async def read(reader, span=None):
    """`(offset, size, ranged, content)` of one reply."""
    reply = await reader.open(span)
    return reply.offset, reply.size, reply.ranged, await drain(reply)
