"""A cluster whose nodes all run on the test's own event loop, in place of Ray.

nodes = LocalNodes("a", "b")
result = await nodes.prefetch("org/model", tmp_path / "{node_id}", fresh=True)
nodes.calls                           # (node, method) of every call so far
nodes.before = async_function         # gets (node, method) before each call
"""

import asyncio
import contextlib
import pickle

from aioresilient._api.options import prefetch_request
from aioresilient._cluster.node import Node
from aioresilient._cluster.progress import ClusterTracker
from aioresilient._cluster.transfer import transfer_to_cluster
from aioresilient._model.settings import Settings
from aioresilient.errors import UnavailableError


class LocalNodes:
    object_store = 48 << 20  # Which makes chunks of 1 MiB.

    def __init__(self, *ids):
        self.addresses = dict.fromkeys(ids, "127.0.0.1")
        self.calls = []
        self.before = None
        self.running = {}

    async def prefetch(self, source, to=None, *, stall_timeout=60, **options):
        async def connect():
            return self

        request = prefetch_request(source, to, options)
        return await transfer_to_cluster(
            connect, request, Settings(), ClusterTracker(), stall_timeout
        )

    @contextlib.asynccontextmanager
    async def start(self, spec, nodes):
        self.running = {n: _Remote(self, n, pickle.loads(pickle.dumps(spec))) for n in nodes}
        try:
            yield self.running
        finally:
            for remote in self.running.values():
                await remote.kill()


class _Remote:
    def __init__(self, cluster, name, spec):
        self.node = Node(name, spec)
        self._cluster, self._name, self._calls = cluster, name, set()

    async def call(self, method, *arguments):
        """As with Ray, a call goes on although its caller has left."""
        self._cluster.calls.append((self._name, method))
        call = asyncio.create_task(self._serve(method, arguments))
        self._calls.add(call)
        await asyncio.wait([call])
        if call.cancelled():
            raise UnavailableError("it was killed")
        return call.result()

    async def _serve(self, method, arguments):
        if self._cluster.before:
            await self._cluster.before(self._name, method)
        return await getattr(self.node, method)(*arguments)

    async def kill(self):
        for call in self._calls:
            call.cancel()
        await asyncio.gather(*self._calls, return_exceptions=True)
