"""One count for the whole cluster: every node's copy of every file."""

from dataclasses import replace

from aioresilient._model.entry import Entry
from aioresilient._model.events import FilesListed
from aioresilient._progress.counters import Counters
from aioresilient._progress.snapshot import Progress
from aioresilient._progress.tracker import ProgressTracker
from aioresilient.integrations.ray._messages import Report


class ClusterTracker(ProgressTracker):
    """The engine's tracker sees the cluster as one file, and works out its rate."""

    def __init__(self) -> None:
        super().__init__()
        self._whole = Counters()
        self._files: int | None = None
        self._counts: dict[str, tuple[int, int]] = {}
        self._writers: dict[str, str] = {}
        self._nodes: list[str] = []

    def begin(self, nodes: list[str], files: int, size: int) -> None:
        entry = Entry(path="cluster", urls=(), size=size * len(nodes))
        self._nodes, self._files = nodes, files * len(nodes)
        self.emit(FilesListed((entry,)))
        self.track(entry, self._whole)

    def hear(self, node: str, report: Report, before: Report) -> None:
        self._whole.moved += report.origin_bytes - before.origin_bytes
        self._whole.moved += report.peer_bytes - before.peer_bytes
        self._whole.retries += report.retries - before.retries
        if report.waiting:
            self._whole.wait(f"node {node:.8} is {report.waiting}", 1.0)
        self._writers[node] = report.writer or node

    def reach(self, node: str, files: int, size: int) -> None:
        before = self._counts.get(node, (0, 0))
        self._counts[node] = max(size, before[0]), max(files, before[1])

    def snapshot(self) -> Progress:
        counts = [self._counts.get(self._writers.get(node, node), (0, 0)) for node in self._nodes]
        self._whole.done = sum(size for size, _ in counts)
        files = sum(files for _, files in counts)
        return replace(super().snapshot(), files_done=files, files_total=self._files, active=())
