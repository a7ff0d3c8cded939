"""One call, on the driver: resolve once, and run rounds until each node is done or has failed.

One round is the rule. There are more for files that cannot be read in parts, and for nodes that a
round has left without a sound copy.
"""

import contextlib
import math
import uuid
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from pathlib import Path

from aioresilient._cluster import chunks
from aioresilient._cluster.coordinator import ORIGIN_READS
from aioresilient._cluster.messages import NodeState, RoundSpec, Runtime
from aioresilient._cluster.progress import ClusterTracker
from aioresilient._cluster.result import ClusterResult, NodeResult
from aioresilient._cluster.round import Round
from aioresilient._cluster.whole_files import find_whole_files, is_identified
from aioresilient._engine.engine import Engine
from aioresilient._engine.operation import Operation
from aioresilient._model.entry import Entry
from aioresilient._model.events import SourcesResolved
from aioresilient._model.manifest import Manifest
from aioresilient._model.request import Request
from aioresilient._model.resolved import Resolved
from aioresilient._model.settings import Settings
from aioresilient._progress.log import logger
from aioresilient._progress.mirrors import warn_of_idle_mirrors
from aioresilient._progress.summary import count
from aioresilient.errors import DiskError, ManifestError, NotFoundError, TransferError

STALL_TIMEOUT = 60.0
_ATTEMPTS = 3
_OPEN_FILES = 200  # A node holds three descriptors for each large file until it is published.


async def transfer_to_cluster(
    connect: Callable[[], Awaitable[Runtime]],
    request: Request,
    settings: Settings,
    tracker: ClusterTracker,
    stall_timeout: float = STALL_TIMEOUT,
) -> ClusterResult:
    if request.keep_going:
        raise ManifestError("on a cluster, a node has all files or fails; drop keep_going")
    engine = Engine(settings)
    async with contextlib.aclosing(engine), engine.operation(request, tracker) as operation:
        runtime, sources = await connect(), operation.sources
        [resolved] = await operation.resolve(probing=False)
        tracker.emit(SourcesResolved((resolved,)))
        if resolved.pin and resolved.pin.unlisted and not (request.to or resolved.pin.from_lock):
            raise NotFoundError(
                f"{resolved.pin.source.repo} was cached without its listing, which other "
                "nodes' caches need; run again when the Hub can be reached"
            )
        # Up to so many nodes read from the origin at once, and share what it is allowed.
        rate = settings.max_rate and settings.max_rate / min(len(runtime.addresses), ORIGIN_READS)
        # Nodes seldom have a login. If the driver has no token, they look for their own.
        urls = (url for entry in resolved.manifest.files for url in entry.urls)
        token = settings.token if request.token is None else request.token
        on_hub = any(sources.of(url) is sources.hub for url in urls)
        token = on_hub and (await sources.hub.token() or token)
        spec = RoundSpec(
            settings=replace(settings, endpoint=sources.hub.endpoint, max_rate=rate),
            request=replace(request, token=token, timeout=None),
            offline=sources.hub.offline,
            stall_timeout=stall_timeout,
            open_files=_OPEN_FILES,
        )
        with warn_of_idle_mirrors(request, tracker, resolved.manifest.files):
            return await ClusterTransfer(runtime, spec, resolved, tracker).run(operation)


class ClusterTransfer:
    def __init__(
        self, runtime: Runtime, spec: RoundSpec, resolved: Resolved, tracker: ClusterTracker
    ) -> None:
        self._runtime = runtime
        self._spec = spec
        self._resolved = resolved
        self._tracker = tracker
        self._entries = list(resolved.manifest.files)
        self._rounds: list[Round] = []
        self._paths: dict[str, Path] = {}
        self._errors: dict[str, TransferError] = {}

    @property
    def _alive(self) -> list[str]:
        return [node for node in self._runtime.addresses if node not in self._errors]

    async def run(self, operation: Operation) -> ClusterResult:
        if whole := await find_whole_files(operation, self._entries):
            described = await self._find_or_fetch(whole)
            entries = [(entry, described.get(f, entry)) for f, entry in enumerate(self._entries)]
            self._entries = [replace(new, path=old.path) for old, new in entries if new]
            absent = {old.path for old, new in entries if new is None}
            listed = tuple(entry for entry in self._resolved.listed if entry.path not in absent)
            self._resolved = replace(self._resolved, listed=listed)
        nodes, total = list(self._runtime.addresses), sum(e.size or 0 for e in self._entries)
        self._tracker.begin(nodes, len(self._entries), total)
        size = chunks.chunk_size(total, self._runtime.object_store)
        self._spec = replace(self._spec, chunks=chunks.cut(_distinct(self._entries), size))
        await self._exchange()
        return ClusterResult({node: self._result_of(node) for node in nodes})

    async def _find_or_fetch(self, files: list[int]) -> dict[int, Entry | None]:
        """See to it that some node holds each of these files, and is then their source."""
        described: dict[int, Entry | None] = {}
        identified = any(is_identified(self._entries[file]) for file in files)
        # `fresh` acts in the first round. Later, it would drop a file from a shared folder.
        if len(self._alive) > 1 and (identified or self._spec.request.fresh):
            described = await self._describe(files, self._alive, fetch=False)
        for node in self._alive:
            if not (files := [file for file in files if file not in described]):
                break
            why = f"waiting for one node to fetch {count(len(files), 'file')} that cannot be split"
            self._tracker.general.wait(why, math.inf)
            described |= await self._describe(files, [node], fetch=True)
            self._tracker.general.wait("", 0)
        return described

    async def _describe(
        self, files: list[int], nodes: list[str], *, fetch: bool
    ) -> dict[int, Entry | None]:
        done = await self._round(replace(self._spec, fetch=fetch), nodes, only=files)
        self._errors |= done.failures
        described: dict[int, Entry | None] = {}
        for node, report in done.reports.items():
            if node not in done.failures:
                described |= {files[n]: entry for n, entry in report.described.items()}
            elif fetch and report.error and not isinstance(report.error, DiskError):
                raise report.error  # The source is to blame, and not the node.
        return described

    async def _exchange(self) -> None:
        nodes = lacking = self._alive
        mirror: int | None = None
        mirrors = max((len(entry.urls) for entry in self._entries), default=1)
        most = _ATTEMPTS + mirrors
        for attempt in range(1, most + 1):
            if not lacking:
                return
            untried = mirror is not None and mirror + 1 < mirrors and attempt < most
            final = attempt >= _ATTEMPTS and not untried
            try:
                done = await self._round(replace(self._spec, mirror=mirror), nodes)
            except TransferError:
                if mirror is None or not untried:
                    raise
                mirror += 1
                continue
            lacking = [node for node in lacking if self._needs_another(done, node, final=final)]
            sources = [node for node in self._alive if node not in done.failures]
            if any(report.state is NodeState.CORRUPT for report in done.reports.values()):
                # Wrong bytes may have come from a node that trusts its copy, or from one mirror.
                sources, mirror = [], 0 if mirror is None else mirror + 1
                _warn_of_wrong_bytes(done)
            nodes = list(dict.fromkeys(lacking + sources))

    def _needs_another(self, done: Round, node: str, *, final: bool) -> bool:
        """Note how the round went for a node."""
        own = done.reports[node]
        writer = own.writer or node
        report = done.reports[writer]
        if report.state is NodeState.DONE and writer not in done.failures:
            assert own.path is not None
            self._paths[node] = Path(own.path)
            return False
        error = done.failures.get(writer) or report.error
        assert error is not None
        if final or (writer == node and node in done.failures and not report.retryable):
            self._errors[node] = error
        return node not in self._errors

    async def _round(self, spec: RoundSpec, nodes: list[str], only: Sequence[int] = ()) -> Round:
        entries, listed = [self._entries[f] for f in only] or self._entries, self._resolved.manifest
        manifest = Manifest(entries, name=listed.name, source=listed.source)
        request = replace(
            spec.request,
            sources=(manifest,),  # So that no node lists the source again by itself.
            resolved=(replace(self._resolved, manifest=manifest),),
            partial=bool(only),
        )
        spec = replace(spec, id=uuid.uuid4().hex, first=not self._rounds, request=request)
        self._rounds.append(this := Round(spec, nodes, self._tracker))
        await this.run(self._runtime)
        return this

    def _result_of(self, node: str) -> NodeResult:
        reports = [each.reports[node] for each in self._rounds if node in each.reports]
        return NodeResult(
            node_id=node,
            address=self._runtime.addresses[node],
            path=self._paths.get(node),
            error=self._errors.get(node),
            origin_bytes=sum(report.origin_bytes for report in reports),
            peer_bytes=sum(report.peer_bytes for report in reports),
        )


def _warn_of_wrong_bytes(done: Round) -> None:
    if names := {name for each in done.reports.values() for name in each.progress.bytes_by_source}:
        logger.warning("A file that was read from %s has wrong bytes", " and ".join(sorted(names)))


def _distinct(entries: list[Entry]) -> dict[int, int]:
    """The sizes of the files to send. Of those with one content, nodes copy or link the rest."""
    first: dict[object, int] = {}
    for file, entry in enumerate(entries):
        first.setdefault(entry.digest or file, file)
    return {file: entries[file].size or 0 for file in first.values()}
