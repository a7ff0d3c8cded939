"""A node's destination as a whole: what is there, who writes to it, and its conclusion."""

import asyncio
import contextlib
import hashlib
import os
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from dataclasses import replace
from io import BufferedReader
from typing import TypeVar, TypeVarTuple

from aioresilient._engine.file import FileTransfer
from aioresilient._engine.operation import Operation
from aioresilient._engine.sinks.base import LocalCopy
from aioresilient._engine.transfer import transfer_file
from aioresilient._model.digest import Digest
from aioresilient._model.entry import Entry
from aioresilient._model.paths import printable
from aioresilient._progress.counters import Counters
from aioresilient._store.files import NEW_FILE, names_in, open_in_folder, remove, write_at
from aioresilient._store.layout import FileState, short_hash
from aioresilient._store.placement import Placement
from aioresilient._store.volume import disk_error
from aioresilient._tasks.group import map_bounded
from aioresilient._tasks.pools import disk_threads
from aioresilient.errors import DiskError

T = TypeVar("T")
Args = TypeVarTuple("Args")

_SLOWEST_DISK = 5e6  # Bytes a second. A step on a large file is given that much longer.
_LANES = 8


class Site:
    def __init__(self, context: Operation, destination: Placement, stall_timeout: float) -> None:
        self.context = context
        self.entries = destination.entries
        self.layout = destination.layout
        self.path = destination.result
        self._destination = destination
        self._stall_timeout = stall_timeout
        self._ballot: str | None = None
        self._whole = False
        self._twins: dict[Digest | None, list[Entry]] = {}
        for entry in self.entries:
            if entry.digest is not None:
                self._twins.setdefault(entry.digest, []).append(entry)

    @contextlib.asynccontextmanager
    async def disk(self, size: int = 0) -> AsyncIterator[None]:
        """A step on this many bytes of the destination, which may fail or hang."""
        limit = self._stall_timeout + size / _SLOWEST_DISK
        deadline = asyncio.timeout(limit)
        try:
            async with deadline:
                yield
        except OSError as error:
            if not deadline.expired():
                raise disk_error(error, self.layout.root, size) from error
            raise DiskError(
                f"{printable(self.layout.root)} has not answered for {limit:.0f} s; check its mount"
            ) from None

    async def call(self, function: Callable[[*Args], T], *args: *Args, size: int = 0) -> T:
        async with self.disk(size):
            return await disk_threads.run(function, *args)

    async def missing(self, files: Iterable[int]) -> set[int]:
        """Looking writes nothing, and may mean hashing."""
        found = set()

        async def look(file: int) -> None:
            entry = self.entries[file]
            finding = await self.call(self.layout.look, entry, size=entry.size or 0)
            if finding is not FileState.PRESENT:
                found.add(file)

        await map_bounded(look, list(files), limit=_LANES)
        return found

    async def elect(self, name: str, node: str) -> str:
        """The first node to get here writes for all that have the same destination."""
        base, folder = self.layout.root, self.layout.state
        if self.layout.staged:  # A staging area moves.
            base = folder = os.path.dirname(base)
        ballot = f"{folder}/.{short_hash(self.path.removeprefix(base))}-{name}.tmp"
        async with self.disk():
            while not (writer := await disk_threads.run(self._vote, ballot, node)):  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        return writer

    def _vote(self, ballot: str, node: str) -> str:
        """Empty while the winner has yet to sign."""
        try:
            descriptor = open_in_folder(ballot, NEW_FILE)
        except FileExistsError:
            with contextlib.suppress(FileNotFoundError), open(ballot) as file:
                return file.read()
            return ""
        try:
            try:
                write_at(descriptor, node.encode(), 0)
            finally:
                os.close(descriptor)
        except OSError:
            remove(ballot)  # Or the others would wait for a name that never comes.
            raise
        self._ballot = ballot
        return node

    async def bring_nearby(self, files: Iterable[int]) -> set[int]:
        """Link or copy what this machine has under another name. Returns the other files."""
        left = set()

        async def bring(file: int) -> None:
            entry = self.entries[file]
            size = entry.size or 0
            if await self.call(self.layout.settle, entry, size=size):
                return
            if paths := await self.call(self._copy_of, entry, size=size):
                async with self.disk(2 * size):  # All other nodes are waiting for this one.
                    await self.fetch(entry, Counters(size), LocalCopy(paths))
            else:
                left.add(file)

        await map_bounded(bring, list(files), limit=_LANES)
        return left

    def _copy_of(self, entry: Entry) -> tuple[str, ...]:
        if (blob := self._destination.cached_blob(entry)) and os.path.exists(blob):
            return (blob,)
        for twin in self._twins.get(entry.digest, ()):
            if twin is not entry and self.layout.look(twin) is FileState.PRESENT:
                return self.layout.locations(twin)
        return ()

    async def fetch(self, entry: Entry, tally: Counters, *nearby: LocalCopy) -> None:
        """As a single machine would."""
        context = self.context
        destination = context.destination(self._destination)
        file = FileTransfer(entry, destination, nearby, context.sources, context.shared.requests)
        file.counters = tally
        await file.run(transfer_file, context.shared.open_files)

    @contextlib.contextmanager
    def opened(self, entry: Entry, *unpublished: str) -> Iterator[BufferedReader]:
        """A file only moves forward through these places, so one on its way is found, too."""
        *earlier, last = *unpublished, *self.layout.locations(entry)
        with contextlib.ExitStack() as stack:
            for path in earlier:
                with contextlib.suppress(FileNotFoundError):
                    file = stack.enter_context(open(path, "rb"))
                    break
            else:
                file = stack.enter_context(open(last, "rb"))
            yield file

    def measure(self, entry: Entry) -> Entry:
        """A published file's entry, with all that other nodes need to check their copies."""
        with self.opened(entry) as file:
            size = os.fstat(file.fileno()).st_size
            if entry.digest is not None:
                return replace(entry, size=size)
            digest = Digest("sha256", hashlib.file_digest(file, "sha256").hexdigest())
        return replace(entry, size=size, digest=digest)

    async def conclude(self, settled: Iterable[int]) -> None:
        """Add the files that repeat another's content, and make the destination whole."""
        if missing := await self.missing(set(range(len(self.entries))) - set(settled)):
            await self.call(self.layout.open)
            missing = await self.bring_nearby(missing)
        if missing or not await self.call(self.layout.finish, self.entries):
            root = printable(self.layout.root)
            raise DiskError(f"files keep vanishing from {root}; find what removes them")
        self._whole = True

    def tidy(self) -> None:
        if self._ballot is not None:
            remove(self._ballot)
            if self._whole:
                _remove_ballots_like(self._ballot)
        self.layout.tidy()


def _remove_ballots_like(ballot: str) -> None:
    """Writers that were killed have left theirs."""
    folder, start = os.path.split(ballot.rpartition("-")[0])
    with contextlib.suppress(OSError):
        for name in names_in(folder):
            if name.startswith(start):
                remove(f"{folder}/{name}")
