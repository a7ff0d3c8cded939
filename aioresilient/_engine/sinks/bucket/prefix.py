"""The state that makes an upload whole or absent.

A marker goes up before the first change, and comes down after the manifest. Of two uploads, the one
whose marker is up goes on, and the other fails at its next look. That look is not atomic with the
write after it, and not every store has conditional writes. So safety rests on two other things: the
manifest holds each object's ETag, and each object has our label. A reader that finds a labelled
object with another ETag knows that uploads were mixed.
"""

import asyncio
import math
from collections.abc import Callable, Sequence
from time import monotonic

from aioresilient._engine.sinks.bucket.store import (
    ObjectInfo,
    ObjectStore,
    Payload,
    record_key,
    token_in,
)
from aioresilient._model.entry import Entry
from aioresilient._model.paths import printable, quoted_list
from aioresilient._model.uploaded import (
    MANIFEST,
    UNFINISHED,
    MultipartRecord,
    Scope,
    StoredFile,
    StoredManifest,
    encode,
    parse_state_key,
    short_hash,
)
from aioresilient._progress.log import logger
from aioresilient._tasks.group import map_bounded
from aioresilient.errors import IntegrityError

_AT_ONCE = 64
_LOOK_EVERY = 1.0


class Prefix:
    def __init__(self, store: ObjectStore, scope: Scope, entries: Sequence[Entry]) -> None:
        self.store, self.scope = store, scope
        self.name = printable(f"{store.url}/{scope.root}{scope.file or ''}")
        self.objects: dict[str, ObjectInfo] = {}
        """By path, as they were before this call, until it finishes."""
        self.manifest = StoredManifest()
        self.records: dict[str, MultipartRecord] = {}
        """Of the multipart uploads that are open, by token."""
        self.completed: list[str] = []
        """The tokens of those that this call has completed."""
        plan = (f"{e.path} {e.urls[0]} {e.size} {e.digest or e.version}" for e in entries)
        self._plan = short_hash("\n".join(plan))
        """Equal for calls that upload the same files, which can then run together."""
        self._paths = [entry.path for entry in entries]
        self._was_unfinished = self._marked = False
        self._looked_at = -math.inf
        self._looking = asyncio.Lock()

    async def load(self) -> None:
        scope, store = self.scope, self.store
        self.objects = await self._list()
        keys = await store.list(scope.state) if scope.file else map(self.key, self.objects)
        state = [found for key in keys if (found := parse_state_key(key))]
        names = [name for owner, name in state if owner == scope]
        self._was_unfinished = UNFINISHED in names
        if others := [s.state + name for s, name in state if name == UNFINISHED and s != scope]:
            logger.warning(
                "%s holds another upload that is unfinished, so a download of it all is refused; "
                "finish that one, or give it up by deleting %s",
                *(self.name, quoted_list(others)),
            )
        await map_bounded(self._load, [n for n in names if n != UNFINISHED], limit=_AT_ONCE)

    def key(self, path: str) -> str:
        return self.scope.root + path

    def intact(self, path: str) -> StoredFile | None:
        """What the manifest says of an object, if nothing has written it since."""
        file, found = self.manifest.files.get(path), self.objects.get(path)
        return file if file and found and found.etag == file.etag else None

    async def before_change(self, *, look: bool = False) -> None:
        """Put the marker up, or else see that it is still ours. Many files share one look."""
        async with self._looking:
            if not self._marked:
                await self._put(UNFINISHED, encode(files=self._paths))
                self._marked = True
            elif look or monotonic() - self._looked_at > _LOOK_EVERY:
                await self._check_marker()
            else:
                return
            self._looked_at = monotonic()

    async def discard_uploads(self) -> None:
        async def discard(token: str) -> None:
            await self.store.discard(self.scope, token, self.records.pop(token))

        await map_bounded(discard, list(self.records), limit=_AT_ONCE)

    async def finish(
        self, files: dict[str, StoredFile], is_chosen: Callable[[str], bool], *, delete: bool
    ) -> None:
        manifest, stale = self._next_manifest(files, is_chosen, delete)
        if self._marked or self._was_unfinished or manifest != self.manifest:
            await self.before_change(look=True)
            await self._reload()
            self._check_objects(files)
            manifest, stale = self._next_manifest(files, is_chosen, delete)
            await self._publish(manifest, stale if delete else [])
        await self.discard_uploads()
        if stale and not delete:
            logger.warning(
                "%s still holds %s of an earlier upload; delete=True or --delete removes them",
                *(self.name, quoted_list(stale)),
            )

    def _next_manifest(
        self, files: dict[str, StoredFile], is_chosen: Callable[[str], bool], delete: bool
    ) -> tuple[StoredManifest, list[str]]:
        """And the earlier files that it drops: those that this call's patterns would choose."""
        old, there = self.manifest, self.objects
        earlier = {path: old.files[path] for path in old.files.keys() & there.keys() - files.keys()}
        kept = {path: file for path, file in earlier.items() if not is_chosen(path)}
        etags = old.superseded | {path: earlier[path].etag for path in earlier.keys() - kept}
        superseded = {
            path: etag
            for path, etag in sorted(etags.items())
            if path not in files and path in there and there[path].etag == etag
        }
        stale = list(filter(is_chosen, superseded))
        for path in stale if delete else ():
            del superseded[path]
        return StoredManifest(kept | files, superseded), stale

    async def _reload(self) -> None:
        """Another upload may have finished between `load` and our marker."""
        before, self.objects = self.objects, await self._list()
        path = (self.scope.state + MANIFEST).removeprefix(self.scope.root)
        if self.objects.get(path) != before.get(path):
            await self._load(MANIFEST)

    def _check_objects(self, files: dict[str, StoredFile]) -> None:
        if absent := sorted(files.keys() - self.objects.keys()):
            raise IntegrityError(
                f"{self.name} does not list {quoted_list(absent)} after the upload; run again if "
                "something deleted that, and else rename it, as this store changes such a name"
            )
        if changed := [path for path in files if self.objects[path].etag != files[path].etag]:
            raise IntegrityError(
                f"something else changed {quoted_list(changed)} in {self.name} during the upload; "
                "give each upload a prefix of its own, and run again"
            )

    async def _publish(self, manifest: StoredManifest, to_delete: list[str]) -> None:
        await map_bounded(self.store.delete, map(self.key, to_delete), limit=_AT_ONCE)
        await self._put(MANIFEST, manifest.encode())
        records = [record_key(self.scope, token) for token in self.completed]
        marker = self.scope.state + UNFINISHED
        await map_bounded(self.store.delete, [marker, *records], limit=_AT_ONCE)

    async def _check_marker(self) -> None:
        state = self.scope.state
        latest = await self.store.head(state + UNFINISHED) or await self.store.head(
            state + MANIFEST
        )
        if latest is None or latest.metadata != self._plan:
            raise IntegrityError(
                f"a later upload has taken {self.name} over; give each upload a prefix of its own"
            )

    async def _put(self, name: str, data: bytes) -> None:
        await self.store.put(self.scope.state + name, Payload.of([data]), self._plan)

    async def _list(self) -> dict[str, ObjectInfo]:
        root, file = self.scope
        if file is not None:
            return {file: found} if (found := await self.store.head(root + file)) else {}
        return {key.removeprefix(root): info for key, info in (await self.store.list(root)).items()}

    async def _load(self, name: str) -> None:
        key = self.scope.state + name
        if (data := await self.store.get(key)) is None:
            return
        url = printable(f"{self.store.url}/{key}")
        try:
            if name == MANIFEST:
                self.manifest = StoredManifest.decode(data, url)
            else:
                self.records[token_in(name)] = MultipartRecord.decode(data, url)
        except IntegrityError:
            logger.warning("%s is damaged, and is ignored", url)
