"""Aborting the multipart uploads that we have abandoned under a prefix, and no others."""

import os
import socket
import time
from typing import NamedTuple

from aioresilient._engine.sinks.bucket.s3 import S3Store
from aioresilient._engine.sinks.bucket.s3_upload import list_parts
from aioresilient._engine.sinks.bucket.store import token_in
from aioresilient._model.paths import printable
from aioresilient._model.uploaded import MultipartRecord, parse_state_key
from aioresilient._tasks.group import map_bounded

_ABANDONED_AFTER = 15 * 60
"""Seconds without a new part, for an owner that cannot be seen to be dead."""


class AbortedUploads(NamedTuple):
    files: int = 0
    freed: int = 0
    live: int = 0


async def clean_prefixes(store: S3Store, prefixes: list[str]) -> AbortedUploads:
    async def clean(key: str) -> AbortedUploads:
        found = parse_state_key(key)
        if not found or not found[1].startswith("uploads/") or not (data := await store.get(key)):
            return AbortedUploads()
        (scope, name), url = found, printable(f"{store.url}/{key}")
        record = MultipartRecord.decode(data, url)
        parts = await list_parts(store.client, scope.root + record.path, record.upload_id)
        if parts is not None:
            active_at = max([record.time, *(part.modified for part in parts.values())])
            if _may_be_running(record) and time.time() - active_at < _ABANDONED_AFTER:
                return AbortedUploads(live=1)
        await store.discard(scope, token_in(name), record)
        return (
            AbortedUploads()
            if parts is None
            else AbortedUploads(1, sum(p.size for p in parts.values()))
        )

    keys = [key for prefix in prefixes for key in await store.list(prefix) if parse_state_key(key)]
    return AbortedUploads(*map(sum, zip(*await map_bounded(clean, keys, limit=32), strict=True)))


def _may_be_running(record: MultipartRecord) -> bool:
    if record.owner is None:
        return False
    host, pid = record.owner
    try:
        if host == socket.gethostname():
            os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except (PermissionError, OverflowError):
        pass
    return True
