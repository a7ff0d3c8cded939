"""A node's calls to its neighbours: ask what they hold, and pull what `ChunkPicker` picks."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from time import monotonic

from aioresilient._cluster.chunks import CHANNELS, split
from aioresilient._cluster.messages import RemoteNode
from aioresilient._cluster.picker import POLL_INTERVAL, ChunkPicker
from aioresilient._cluster.store import ChunkStore
from aioresilient._tasks.group import Group
from aioresilient.errors import UnavailableError

LONGEST_POLL = 1.0
_CALLS = 16 * CHANNELS  # Those to former neighbours end only when the driver has killed them.


class Neighbours:
    def __init__(self, node: str, store: ChunkStore) -> None:
        self.received = 0
        self._store = store
        self._picker = ChunkPicker(node, len(store.chunks), 0)
        self._remotes: Mapping[str, RemoteNode] = {}
        self._asked: dict[int, str] = {}

    def meet(self, peers: Sequence[str], remotes: Mapping[str, RemoteNode]) -> None:
        """Take a neighbour for each channel. A former one may be frozen, so is not waited for."""
        self._remotes = remotes
        for channel in self._picker.meet(peers):
            self._asked.pop(channel, None)
        self._store.changed.notify()

    async def run(self) -> None:
        """Until it is cancelled."""
        picker, store, polled = self._picker, self._store, set[str]()
        async with Group(limit=_CALLS) as calls:
            while True:
                remotes = self._remotes
                for peer in remotes.keys() - polled:
                    polled.add(peer)
                    await calls.start(self._poll, peer)
                picker.held, picker.wanted = store.held, store.wanted
                for channel, peer, chunk in picker.requests(monotonic()):
                    self._asked[channel] = peer
                    await calls.start(self._pull, channel, peer, remotes[peer], chunk)
                await store.changed.wait()

    async def _poll(self, peer: str) -> None:
        held = 0
        while remote := self._remotes.get(peer):
            try:
                held = await remote.call("bitfield", held)
            except UnavailableError:  # The driver will send another neighbour if this one has died.
                await asyncio.sleep(LONGEST_POLL)
            else:
                self._picker.learn(peer, held)
                self._store.changed.notify()
                await asyncio.sleep(POLL_INTERVAL)

    async def _pull(self, channel: int, peer: str, remote: RemoteNode, chunk: int) -> None:
        data = None
        with contextlib.suppress(UnavailableError):
            data = await remote.call("send", chunk)
        if data is not None:
            self.received += len(data)
            await self._store.store(chunk, split(self._store.chunks[chunk], memoryview(data)))
        if self._asked.get(channel) != peer:  # The channel has gone to another neighbour.
            return
        if data is None:
            self._picker.failed(channel)
        else:
            self._picker.answered(channel, monotonic())
        self._store.changed.notify()
