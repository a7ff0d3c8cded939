"""The cases in which aioresilient races its peers. Each tool runs in turn, round after round."""

import contextlib
from dataclasses import dataclass, field, replace

from harness.bench import CDN, LATENCY, MODEL, one_file, small_files
from harness.dataset import MiB, WrongOutput
from harness.machine import touch_memory
from harness.measure import ToolFailed
from harness.report import print_table, summarise
from harness.routes import EARLIER_COMMIT
from harness.shape import Shape
from harness.tools import EXTRA_TOOLS, HOOKED, OURS, TOOLS, XET_TOOLS, Job

HUB = "huggingface_hub"


@dataclass(frozen=True)
class Race:
    title: str
    sizes: dict
    shape: Shape | None  # None is nginx.
    target: float | None  # Our time, at most, as a share of the fastest peer's.
    peer_targets: dict = field(default_factory=dict)  # The same, of a named peer's.
    hooked_target: float | None = None  # huggingface_hub's under `run`, as a share of its own.
    kind: str = "repository"
    on_disk: bool = False
    xet: bool = False  # The server has Xet, so hf_xet can take part.

    def __call__(self, bench, name):
        tools = [tool for tool in bench.tools if self._admits(tool, bench)]
        with (
            self._dataset(bench) as dataset,
            bench.server(dataset, self.shape, xet=self.xet) as server,
        ):
            runs = self._rounds(bench, name, tools, dataset, server)
        rows = {tool: summarise(runs[tool], bench.limit) for tool in runs}
        if not rows:
            return None
        print_table(rows)
        self._judge(bench, name, rows)
        return {"title": self.title, "rows": rows}

    def _admits(self, tool, bench):
        if tool == HOOKED:  # Where it has no target, only if `--tools` has chosen it.
            return self.hooked_target is not None or bench.tools != list(TOOLS)
        if self.kind == "cache":
            return tool in (OURS, HUB)
        return self.xet or tool not in XET_TOOLS

    def _dataset(self, bench):
        return bench.dataset(self.sizes)

    def _rounds(self, bench, name, tools, dataset, server):
        runs = {tool: [] for tool in tools}
        for _ in range(1 if self.on_disk else bench.runs):
            for tool, done in list(runs.items()):
                if done and done[0].timed_out:
                    continue  # Once is enough to know that it takes more than the limit.
                try:
                    done.append(run := self._run(bench, tool, dataset, server))
                    if tool in XET_TOOLS and not run.traffic.xorbs:
                        raise WrongOutput("it fell back to plain HTTP")
                except (ToolFailed, WrongOutput) as error:
                    print(f"  {tool} failed: {error}")
                    bench.problems.append(f"{name}: {tool} failed")
                    del runs[tool]
        return runs

    def _run(self, bench, tool, dataset, server):
        command = (TOOLS | EXTRA_TOOLS)[tool]
        if self.kind != "cache":
            return bench.run(command, dataset, server, self.kind, on_disk=self.on_disk)
        with bench.folder() as home:
            job = Job(dataset, server, home, "cache")
            bench.run_job(command, job)
            run = bench.run_job(command, job)
        if tool == OURS and run.traffic.connections:
            raise WrongOutput("it connected to the server, though its cache was warm")
        return run

    def _judge(self, bench, name, rows):
        peers = {tool: row["seconds"] for tool, row in rows.items() if tool not in (OURS, HOOKED)}
        if HOOKED in rows and HUB in rows:
            what = f"{name}, under `run`"
            self._compare(bench, what, rows[HOOKED], HUB, rows[HUB], self.hooked_target)
        if OURS not in rows:
            return
        if rows[OURS]["timed_out"]:
            bench.problems.append(f"{name}: {OURS} ran out of time")
        elif peers:
            fastest = min(peers, key=peers.get)
            for peer, most in [(fastest, self.target), *self.peer_targets.items()]:
                if peer in peers:
                    self._compare(bench, name, rows[OURS], peer, rows[peer], most)

    @staticmethod
    def _compare(bench, name, ours, peer, theirs, most):
        limit = "'s time limit" if theirs["timed_out"] else "'s"
        what, share = f"{name}: our time over {peer}{limit}", ours["seconds"] / theirs["seconds"]
        if most is None:
            print(f"  {what}: {share:.3g}")
        else:
            bench.judge(what, share, most)


@dataclass(frozen=True)
class Update(Race):
    """Each tool fills the cache with one commit, and is timed while it fetches the next."""

    changed: float = 0.05
    most_sent: float = 0.1

    def _admits(self, tool, bench):
        return tool in (OURS, *XET_TOOLS)

    @contextlib.contextmanager
    def _dataset(self, bench):
        with bench.dataset(self.sizes) as earlier, bench.folder() as folder:
            yield earlier.updated(folder, self.changed)

    def _run(self, bench, tool, dataset, server):
        with bench.folder() as home:
            bench.run_job(TOOLS[tool], Job(dataset.earlier, server, home, "cache", EARLIER_COMMIT))
            touch_memory(2 * dataset.size + 256 * MiB)
            run = bench.run_job(TOOLS[tool], Job(dataset, server, home, "cache"))
        if tool == OURS and run.traffic.sent > self.most_sent * dataset.size:
            raise WrongOutput(f"it fetched {run.traffic.sent / dataset.size:.0%} of the bytes")
        return run


RACES = {
    "cdn": Race(
        "Two 256 MiB shards and four small files; 20 MB/s a connection",
        MODEL,
        CDN,
        target=0.9,
        peer_targets={HUB: 0.25, "aria2": 0.6},
        hooked_target=0.25,
        xet=True,
    ),
    "stragglers": Race(
        "The same, with one connection in eight at 200 kB/s",
        MODEL,
        replace(CDN, slow_every=8, slow_rate=200e3),
        target=0.2,
        xet=True,
    ),
    "update": Update(
        "The two shards again, after 5% of their tensors changed", MODEL, CDN, target=None, xet=True
    ),
    "small": Race(
        "2,000 files of 16 KiB; 30 ms a request",
        small_files(2000),
        LATENCY,
        target=None,
        peer_targets={"aria2": 1.1},
    ),
    "tls": Race(
        "1 GiB over TLS from nginx, with SHA-256", one_file(), None, target=0.9, kind="url"
    ),
    "warm": Race("A warm cache and a pinned commit", MODEL, Shape(), target=0.6, kind="cache"),
    "disk": Race(
        "The two shards onto a real disk, once; only aioresilient syncs",
        MODEL,
        CDN,
        target=None,
        on_disk=True,
        xet=True,
    ),
}
