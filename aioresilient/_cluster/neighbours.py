"""A node's calls to its neighbours: ask what they hold, and pull what `Exchange` picks."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from time import monotonic

from aioresilient._cluster.chunks import CHANNELS, split
from aioresilient._cluster.exchange import POLL_INTERVAL, Exchange
from aioresilient._cluster.messages import RemoteNode
from aioresilient._cluster.store import ChunkStore
from aioresilient._tasks.group import Group
from aioresilient.errors import UnavailableError

LONGEST_POLL = 1.0


class Neighbours:
    def __init__(self, node: str, store: ChunkStore) -> None:
        self.received = 0
        self._store = store
        self._exchange = Exchange(node, len(store.chunks), 0)
        self._remotes: Mapping[str, RemoteNode] = {}
        self._requests: dict[int, tuple[str, int]] = {}
        self._channels: dict[int, Group] = {}
        self._polls = Group(limit=CHANNELS)

    def meet(self, peers: Sequence[str], remotes: Mapping[str, RemoteNode]) -> None:
        """Take a neighbour for each channel. A former one may be frozen, so is not waited for."""
        self._remotes = remotes
        for channel in self._exchange.meet(peers):
            del self._requests[channel]
            self._channels[channel].cancel()
        self._polls.cancel()

    async def run(self) -> None:
        """Until it is cancelled."""
        async with Group(limit=CHANNELS) as channels:
            for channel in range(CHANNELS):
                await channels.start(self._use, channel)
            while True:
                async with Group(limit=CHANNELS) as self._polls:
                    for peer, remote in self._remotes.items():
                        await self._polls.start(self._poll, peer, remote)
                    await asyncio.Future()

    async def _poll(self, peer: str, remote: RemoteNode) -> None:
        held = 0
        while not self._exchange.complete:
            try:
                held = await remote.call("bitfield", held)
            except UnavailableError:  # The driver will send another neighbour if this one has died.
                await asyncio.sleep(LONGEST_POLL)
            else:
                self._exchange.learn(peer, held)
                self._store.changed.notify()
                await asyncio.sleep(POLL_INTERVAL)

    async def _use(self, channel: int) -> None:
        while True:
            async with Group(limit=1) as self._channels[channel]:  # For `meet` to cancel.
                while not self._has_request(channel):
                    await self._store.changed.wait()
                await self._pull(channel, *self._requests[channel])
                del self._requests[channel]

    def _has_request(self, channel: int) -> bool:
        exchange, store = self._exchange, self._store
        exchange.held, exchange.wanted = store.held, store.wanted
        for number, peer, chunk in exchange.requests(monotonic()):
            self._requests[number] = peer, chunk
            store.changed.notify()
        return channel in self._requests

    async def _pull(self, channel: int, peer: str, chunk: int) -> None:
        data = None
        with contextlib.suppress(UnavailableError):
            data = await self._remotes[peer].call("send", chunk)
        if data is None:
            self._exchange.failed(channel)
            return
        self.received += len(data)
        await self._store.store(chunk, split(self._store.chunks[chunk], memoryview(data)))
        self._exchange.answered(channel, monotonic())
