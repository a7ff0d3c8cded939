"""One count for the whole cluster: every node's copy of every file."""

from dataclasses import replace

from aioresilient._cluster.messages import NodeReport
from aioresilient._model.entry import Entry
from aioresilient._model.events import FilesListed
from aioresilient._progress.counters import Counters
from aioresilient._progress.log import logger
from aioresilient._progress.snapshot import Progress
from aioresilient._progress.tracker import ProgressTracker


class ClusterTracker(ProgressTracker):
    """The engine's tracker sees the cluster as one file, and works out its rate."""

    def __init__(self) -> None:
        super().__init__()
        self._whole = Counters()
        self._files: int | None = None
        self._counts: dict[str, tuple[int, int]] = {}
        self._writers: dict[str, str] = {}
        self._warned: set[str] = set()

    def begin(self, nodes: list[str], files: int, size: int) -> None:
        entry = Entry(path="cluster", urls=(), size=size * len(nodes))
        self._files, self._writers = files * len(nodes), {node: node for node in nodes}
        self.emit(FilesListed((entry,)))
        self.track(entry, self._whole)

    def hear(self, node: str, report: NodeReport, before: NodeReport) -> None:
        whole, progress = self._whole, report.progress
        whole.moved += report.origin_bytes - before.origin_bytes
        whole.moved += report.peer_bytes - before.peer_bytes
        whole.retries += progress.retries - before.progress.retries
        for name, count in progress.bytes_by_source.items():
            whole.credit(name, count - before.progress.bytes_by_source.get(name, 0))
        if progress.waiting:
            whole.wait(f"node {node:.8} is {progress.waiting}", 1.0)
        if node in self._writers:
            self._writers[node] = report.writer or node
            counts = progress.bytes_done, progress.files_done
            self._counts[node] = max(counts, self._counts.get(node, counts))
        for warning in report.warnings:  # Once, however many nodes have the same to say.
            if (general := warning.replace(node, "")) not in self._warned:
                self._warned.add(general)
                logger.warning("Node %.8s: %s", node, warning)

    def snapshot(self) -> Progress:
        counts = [self._counts.get(writer, (0, 0)) for writer in self._writers.values()]
        self._whole.done = sum(size for size, _ in counts)
        files = sum(files for _, files in counts)
        return replace(super().snapshot(), files_done=files, files_total=self._files, active=())
