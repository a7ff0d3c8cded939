"""One call: resolve once, and run rounds until every node has the files or has failed.

One round is the rule. There are more for files that a single node must fetch first, for more large
files than a node can have open, and for nodes that a round has left without a sound copy.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from aioresilient._cluster import chunks
from aioresilient._cluster.spread import ORIGIN_READS
from aioresilient._engine.engine import Engine
from aioresilient._engine.operation import Operation
from aioresilient._model.entry import Entry
from aioresilient._model.manifest import Manifest
from aioresilient._model.paths import quoted
from aioresilient._model.request import Request
from aioresilient._model.settings import Settings
from aioresilient._progress.log import logger
from aioresilient._progress.summary import count
from aioresilient._sources import hub_env
from aioresilient._store.files import unique_id
from aioresilient._tasks.pools import disk_threads
from aioresilient.errors import DiskError, NotFoundError, TransferError
from aioresilient.integrations.ray._connect import find_nodes
from aioresilient.integrations.ray._messages import Order, Phase, Report
from aioresilient.integrations.ray._probe import probe
from aioresilient.integrations.ray._progress import ClusterTracker
from aioresilient.integrations.ray._result import ClusterResult, NodeResult
from aioresilient.integrations.ray._round import Round

_TRIES = 3


async def prefetch_everywhere(
    request: Request,
    tracker: ClusterTracker,
    *,
    settings: Settings,
    address: str | None,
    labels: Mapping[str, str],
    stall_timeout: float,
) -> ClusterResult:
    engine = Engine(settings)
    try:
        async with engine.operation(request, tracker) as context:
            nodes = await find_nodes(address, labels)
            [resolved] = await context.resolve(probing=False)
            if resolved.pin and resolved.pin.unlisted and request.to is None:
                raise NotFoundError(
                    f"{resolved.pin.source.repo} was cached without its listing, which other "
                    "nodes' caches need; run again when the Hub can be reached"
                )
            store = min(int(node["Resources"]["object_store_memory"]) for node in nodes)
            # Up to so many nodes read from the origin at once, and share what it is allowed.
            rate = settings.max_rate and settings.max_rate / min(len(nodes), ORIGIN_READS)
            token = await _token(context, settings, resolved.manifest)
            order = Order(
                name=unique_id(),
                settings=replace(settings, endpoint=context.sources.hub.endpoint, max_rate=rate),
                request=replace(request, token=token, timeout=None),
                resolved=resolved,
                offline=context.sources.hub.offline,
                stall_timeout=stall_timeout,
                chunk_size=0,
            )
            return await _Campaign(order, nodes, tracker).run(context, store)
    finally:
        await engine.aclose()


async def _token(context: Operation, settings: Settings, manifest: Manifest) -> str | bool | None:
    """The driver's token, since nodes seldom have a login. Without one, they look for theirs."""
    given = settings.token if context.request.token is None else context.request.token
    if not any(
        context.sources.of(url) is context.sources.hub
        for entry in manifest.files
        for url in entry.urls
    ):
        return False
    return await disk_threads.run(hub_env.find_token, given) or given


class _Campaign:
    def __init__(self, order: Order, nodes: list[dict[str, Any]], tracker: ClusterTracker) -> None:
        self._order = order
        self._tracker = tracker
        self._results = {
            node["NodeID"]: NodeResult(node_id=node["NodeID"], address=node["NodeManagerAddress"])
            for node in nodes
        }
        self._afresh = order.request.fresh
        self._files_before = self._bytes_before = 0

    @property
    def _alive(self) -> list[str]:
        return [node for node, result in self._results.items() if result.error is None]

    async def run(self, context: Operation, store: int) -> ClusterResult:
        entries = list(self._order.resolved.manifest.files)
        alone = await probe(context, entries)
        self._list(entries)
        if alone:
            if self._afresh:  # Later, a node that shares the folder would drop what was fetched.
                await self._round(self._order, self._alive)
            why = f"waiting for one node to fetch {count(len(alone), 'file')} that cannot be split"
            self._tracker.general.wait(why, math.inf)
            entries = await self._fetch_alone(entries, alone)
            self._tracker.general.wait("", 0)
            self._list(entries)
        total = self._order.resolved.manifest.size
        self._tracker.begin(list(self._results), len(entries), total)
        sizes = _distinct(entries)
        size = chunks.chunk_size(total, store)
        rounds = list(chunks.rounds(sizes, size))
        for files in rounds:
            last = files is rounds[-1]
            await self._spread(replace(self._order, chunk_size=size, sizes=files, last=last))
            self._files_before += len(files)
            self._bytes_before += sum(files.values())
        for node in self._alive:
            self._tracker.reach(node, len(entries), total)
        return ClusterResult(self._results)

    def _list(self, entries: list[Entry]) -> None:
        resolved = self._order.resolved
        if (listed := resolved.manifest).files != tuple(entries):
            manifest = Manifest(entries, name=listed.name, source=listed.source)
            self._order = replace(self._order, resolved=replace(resolved, manifest=manifest))

    async def _fetch_alone(self, entries: list[Entry], alone: list[int]) -> list[Entry]:
        """The first node that can fetches these files, and is then their source."""
        for node in self._alive:
            done = await self._round(replace(self._order, alone=tuple(alone)), [node])
            if error := done.failures.get(node):
                report = done.reports.get(node)
                if report and report.error and not isinstance(error, DiskError):
                    raise error  # The source is to blame, and not the node.
                self._fail(node, error)
                continue
            kept = []
            for file, entry in enumerate(entries):
                if measured := done.reports[node].measured.get(file, entry):
                    kept.append(replace(measured, path=entry.path))
                else:
                    logger.warning("The optional file %s is left out", quoted(entry.path))
            return kept
        return entries

    async def _spread(self, order: Order) -> None:
        nodes = lacking = self._alive
        for attempt in range(1, _TRIES + 1):
            if not lacking:
                return
            done = await self._round(order, nodes)
            again = [node for node in lacking if self._judge(done, node, final=attempt == _TRIES)]
            # Wrong bytes may have come from a node that trusts its copy, so that one is left out.
            spoiled = any(report.phase is Phase.SPOILED for report in done.reports.values())
            if spoiled:
                order = replace(order, place=0 if order.place is None else order.place + 1)
            sources = [] if spoiled else [node for node in self._alive if node not in done.failures]
            nodes, lacking = list(dict.fromkeys(again + sources)), again

    def _judge(self, done: Round, node: str, *, final: bool) -> bool:
        """Note how the round went for a node, and say whether it needs another."""
        own = done.reports.get(node, Report())
        writer = own.writer or node
        report = done.reports.get(writer, Report())
        if report.phase is Phase.DONE and writer not in done.failures:
            assert own.path is not None
            self._results[node] = replace(self._results[node], path=Path(own.path))
            return False
        error = done.failures.get(writer) or report.error
        assert error is not None
        hopeful = writer != node or report.passing or writer not in done.failures
        if final or not hopeful:
            self._fail(node, error)
        return hopeful and not final

    def _fail(self, node: str, error: TransferError) -> None:
        self._results[node] = replace(self._results[node], path=None, error=error)

    async def _round(self, order: Order, nodes: list[str]) -> Round:
        def listen(node: str, report: Report, before: Report) -> None:
            result = self._results[node]
            self._results[node] = replace(
                result,
                origin_bytes=result.origin_bytes + report.origin_bytes - before.origin_bytes,
                peer_bytes=result.peer_bytes + report.peer_bytes - before.peer_bytes,
            )
            self._tracker.hear(node, report, before)
            files = self._files_before + report.files_done
            self._tracker.reach(node, files, self._bytes_before + report.bytes_done)

        this = Round(replace(order, name=unique_id(), afresh=self._afresh), nodes, listen)
        self._afresh = False
        await this.run()
        return this


def _distinct(entries: list[Entry]) -> dict[int, int]:
    """The sizes of the files to send. Of those with one content, nodes copy or link the rest."""
    first: dict[object, int] = {}
    for file, entry in enumerate(entries):
        first.setdefault(entry.digest or file, file)
    return {file: entries[file].size or 0 for file in first.values()}
