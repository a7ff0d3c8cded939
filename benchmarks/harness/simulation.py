"""A cluster in virtual time, driven by the same plan as the real one.

Modelled: each node's link in both directions and the origin's link, shared fairly among their
transfers; the age of what neighbours know of each other; and a driver that makes its calls one
after another at a fixed rate. Time moves in steps, and whatever ends within a step is noticed at
its end, which stands in for latency. Not modelled: disks, hashing, switches, starting processes.
"""

import heapq
import itertools
import random
from dataclasses import dataclass

import numpy as np

from aioresilient._cluster import chunks
from aioresilient._cluster.coordinator import Coordinator, report_interval
from aioresilient._cluster.picker import POLL_INTERVAL, ChunkPicker

STEP = 0.0125
ORIGIN = "origin"


@dataclass(frozen=True, kw_only=True)
class Scenario:
    nodes: int
    calls_a_second: float
    size: int = 16 * 10**9
    link: float = 1.25e9
    origin_link: float = 1.25e9
    object_store: int = 16 << 30
    stragglers: float = 0  # The share of nodes whose link is `slowdown` times slower.
    slowdown: float = 4
    deaths: float = 0  # The share of nodes that die, at random moments.
    noticed_after: float = 3  # Seconds until Ray reports a death.
    seeds: int = 0  # Nodes that hold everything at the start.
    seed: int = 0

    @property
    def bound(self):
        """No plan is faster: every byte crosses the origin's link, and each node's."""
        return self.size / min(self.link, self.link if self.seeds else self.origin_link)

    @property
    def straggler_bound(self):
        return max(self.bound, self.size * self.slowdown / self.link if self.stragglers else 0)


@dataclass(frozen=True)
class Outcome:
    healthy: float  # Seconds until the driver knows that every full-speed survivor is complete.
    everyone: float  # Until the call returns.
    origin_copies: float
    peer_copies: float  # For each node.
    driver_calls: int
    driver_busy: float  # The share of the time.


class Network:
    """Transfers that share links. Each gets the smaller of its fair shares at both ends."""

    def __init__(self, rates):
        self._index = {name: number for number, name in enumerate(rates)}
        self._rates = np.array(list(rates.values()), float)
        self._ends = np.empty((0, 2), int)
        self._left = np.empty(0)
        self._labels = np.empty(0, object)
        self._new = []

    def start(self, sender, receiver, size, label):
        self._new.append(((self._index[sender], self._index[receiver]), size, label))

    def cut(self, name):
        self._admit()
        self._keep((self._ends != self._index[name]).all(axis=1))
        self._rates[self._index[name]] = 0

    def advance(self, seconds):
        """The labels of the transfers that end."""
        self._admit()
        sender, receiver = self._ends.T
        up, down = self._rates * seconds, self._rates * seconds
        for _ in range(4):  # What one transfer cannot use is offered to the others.
            hungry = (self._left > 0.5) & (up[sender] > 1) & (down[receiver] > 1)
            share_up = up / np.maximum(1, np.bincount(sender, hungry, len(up)))
            share_down = down / np.maximum(1, np.bincount(receiver, hungry, len(up)))
            moved = np.minimum(share_up[sender], share_down[receiver]).clip(0, self._left) * hungry
            self._left -= moved
            up -= np.bincount(sender, moved, len(up))
            down -= np.bincount(receiver, moved, len(up))
        ended = self._labels[self._left <= 0.5]
        self._keep(self._left > 0.5)
        return ended

    def _admit(self):
        if self._new:
            ends, sizes, labels = zip(*self._new, strict=True)
            self._ends = np.concatenate([self._ends, ends])
            self._left = np.concatenate([self._left, sizes])
            self._labels = np.concatenate([self._labels, np.fromiter(labels, object)])
            self._new = []

    def _keep(self, which):
        self._ends, self._left = self._ends[which], self._left[which]
        self._labels = self._labels[which]


class Simulation:
    def __init__(self, scenario):
        self.scenario = scenario
        size = chunks.chunk_size(scenario.size, scenario.object_store)
        self.sizes = [chunks.length(chunk) for chunk in chunks.cut({0: scenario.size}, size)]
        self.coordinator = Coordinator(len(self.sizes))
        names = [f"{scenario.seed}-{number}" for number in range(scenario.nodes)]
        held = dict.fromkeys(names[: scenario.seeds], self.coordinator.everything)
        self.nodes = {name: ChunkPicker(name, len(self.sizes), held.get(name, 0)) for name in names}
        self.neighbours = {name: [] for name in names}
        self.now = self.driver_free_at = 0.0
        self.calls = self.from_origin = self.from_peers = 0
        self.agenda, self.order = [], itertools.count()
        self.finished, self.unfinished = {}, set(names)

        chance = random.Random(scenario.seed)
        self.slow = set(chance.sample(names, round(scenario.stragglers * len(names))))
        links = {name: scenario.link / scenario.slowdown ** (name in self.slow) for name in names}
        self.network = Network({ORIGIN: scenario.origin_link, **links})
        for _ in names * 2:  # To start its actor, and to hear what it holds.
            self.call()
        self.at(self.driver_free_at, self.begin)
        fast = [name for name in names if name not in self.slow]
        for name in chance.sample(fast, round(scenario.deaths * len(names))):
            self.at(self.driver_free_at + chance.uniform(0.05, 1) * scenario.bound, self.die, name)

    def at(self, when, action, *arguments):
        heapq.heappush(self.agenda, (when, next(self.order), action, arguments))

    def call(self, action=None, *arguments):
        """One call of the driver's, which takes its turn behind the others."""
        self.calls += 1
        self.driver_free_at = max(self.driver_free_at, self.now) + 1 / self.scenario.calls_a_second
        if action:
            self.at(self.driver_free_at, action, *arguments)

    def begin(self):
        interval = report_interval(len(self.nodes))
        for number, (name, node) in enumerate(self.nodes.items()):
            self.coordinator.join(name, node.held, self.now)
            self.at(self.now + interval * number / len(self.nodes), self.poll, name, interval)
            if node.held == self.coordinator.everything:
                self.finish(name)
        self.direct()

    def direct(self):
        for name, chunk in self.coordinator.reads(self.now):
            self.call(self.send, ORIGIN, name, chunk, None)
        for name, neighbours in self.coordinator.introductions().items():
            self.call(self.introduce, name, neighbours)

    def send(self, sender, name, chunk, channel):
        self.network.start(sender, name, self.sizes[chunk], (sender, name, chunk, channel))

    def introduce(self, name, neighbours):
        if name in self.nodes:
            self.nodes[name].meet(neighbours)
            self.neighbours[name] = neighbours

    def poll(self, name, interval):
        if name in self.nodes:
            self.call(self.hear, name, self.nodes[name].held)
            self.at(self.driver_free_at + interval, self.poll, name, interval)

    def hear(self, name, held):
        if name in self.coordinator:
            self.coordinator.report(name, held, self.now)

    def finish(self, name):
        self.finished[name] = self.now
        self.unfinished.discard(name)

    def die(self, name):
        del self.nodes[name]
        self.network.cut(name)
        self.at(self.now + self.scenario.noticed_after, self.remove, name)

    def remove(self, name):
        self.coordinator.leave(name, self.now)
        self.unfinished.discard(name)
        self.direct()

    def read_done(self, name, chunk):
        if name in self.coordinator:
            self.coordinator.read_done(chunk, self.now)
            self.direct()

    def arrive(self, sender, name, chunk, channel):
        node = self.nodes[name]
        before = node.held
        node.held |= 1 << chunk
        if sender == ORIGIN:
            self.from_origin += self.sizes[chunk]
            self.read_done(name, chunk)
        else:
            self.from_peers += self.sizes[chunk]
            if self.neighbours[name][channel] == sender:
                node.answered(channel, self.now)
        if before != node.held == self.coordinator.everything:
            self.call(self.finish, name)

    def step(self, number):
        self.now = number * STEP
        changed = {}
        for sender, name, chunk, channel in self.network.advance(STEP):
            self.arrive(sender, name, chunk, channel)
            changed[name] = True
        while self.agenda and self.agenda[0][0] <= self.now:
            _, _, action, arguments = heapq.heappop(self.agenda)
            action(*arguments)
        period = round(POLL_INTERVAL / STEP)
        for name in list(self.nodes)[number % period :: period]:
            for peer in self.neighbours[name]:
                if peer in self.nodes:
                    self.nodes[name].learn(peer, self.nodes[peer].held)
            changed[name] = True
        for name in changed:
            if name in self.nodes:
                for channel, peer, chunk in self.nodes[name].requests(self.now):
                    self.send(peer, name, chunk, channel)

    def run(self):
        for number in itertools.count():
            self.step(number)
            if not self.unfinished:
                break
            if self.now > 60 + 20 * self.scenario.straggler_bound:
                raise RuntimeError(f"{len(self.unfinished)} nodes never finish")
        for _ in self.nodes:  # To end its actor.
            self.call()
        return Outcome(
            healthy=max(when for name, when in self.finished.items() if name not in self.slow),
            everyone=self.driver_free_at,
            origin_copies=self.from_origin / self.scenario.size,
            peer_copies=self.from_peers / self.scenario.size / self.scenario.nodes,
            driver_calls=self.calls,
            driver_busy=self.calls / self.scenario.calls_a_second / self.driver_free_at,
        )


def simulate(scenario):
    return Simulation(scenario).run()
