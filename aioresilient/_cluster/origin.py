"""A node's reads of chunks from the origin, under the engine's limits, retries and mirrors."""

import functools
from collections.abc import Sequence

from aioresilient._cluster.chunks import Piece
from aioresilient._cluster.messages import RoundSpec
from aioresilient._cluster.store import ChunkStore
from aioresilient._engine.operation import Operation
from aioresilient._progress.counters import Counters
from aioresilient._tasks.group import map_bounded

_STREAMS = 4
_SHORTEST_PART = 1 << 20
_FILES_AT_ONCE = 16


class OriginReader:
    def __init__(self, operation: Operation, spec: RoundSpec, store: ChunkStore) -> None:
        self.counters = Counters()
        self._store = store
        # A file's reader keeps its signed URL, which saves a request for each part.
        self._reader = functools.lru_cache(2 * spec.open_files)(
            lambda file: operation.range_reader(store.entries[file], spec.mirror)
        )

    async def read(self, chunk: int) -> None:
        store = self._store

        async def read_and_store(pieces: Sequence[Piece]) -> None:
            await store.store(chunk, await map_bounded(self._read, pieces, limit=_FILES_AT_ONCE))

        while gaps := store.lacking(chunk):
            if not store.wanted >> chunk & 1:  # The engine is starting its file again.
                await store.changed.wait()
            elif store.is_batch(chunk):
                await read_and_store(gaps)
            else:
                step = max(_SHORTEST_PART, -(-(gaps[-1].end - gaps[0].start) // _STREAMS))
                parts = [
                    [Piece(file, at, min(at + step, end))]
                    for file, start, end in gaps
                    for at in range(start, end, step)
                ]
                await map_bounded(read_and_store, parts, limit=_STREAMS)

    async def _read(self, piece: Piece) -> tuple[Piece, memoryview]:
        data = await self._reader(piece.file).read((piece.start, piece.end), self.counters)
        return piece, memoryview(data)
