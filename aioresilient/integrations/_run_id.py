"""Where a run's id is kept, and how racing processes agree on one without a lock."""

import contextlib
import errno
import logging
import os
import re
import secrets
import shutil
import string
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from aioresilient._model.failures import TransientError
from aioresilient._model.urls import BUCKET_SCHEMES, is_local, origin_of, redact, scheme_of
from aioresilient._retry.backoff import Backoff
from aioresilient._retry.policy import Retry
from aioresilient._sources.bucket import Buckets
from aioresilient._store.files import unique_id, write_atomically
from aioresilient.errors import NotFoundError, UnavailableError
from aioresilient.storage import run_with_storage_retry_async

T = TypeVar("T")
Location = str | os.PathLike[str]
Options = Mapping[str, Any] | None

logger = logging.getLogger("aioresilient.wandb")

_FILE_NAME = "wandb_id.txt"
_MAX_FILE_BYTES = 1024
_BUCKET_POLICY = Retry(
    on=TransientError, attempts=None, timeout=120, attempt_timeout=20, backoff=Backoff(maximum=10)
)


async def settle_run_id(
    location: Location, options: Options, load_from: Location | None, load_options: Options
) -> str:
    own = _id_file(location, options)
    source = None if load_from is None else _id_file(load_from, load_options)
    if (run_id := await own.read()) is None:
        loaded = None if source is None else await source.read()
        if source is not None and loaded is None:
            logger.warning("%s holds no run id, so this is a new run.", source.name)
        run_id = await own.create(loaded or _new_id())
    logger.info("The run id in %s is %s.", own.name, run_id)
    return run_id


def _new_id() -> str:
    # In wandb's own form. Not from `random`, which every start of a job seeds alike.
    return "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(8))


def _parse(content: bytes | None, name: str) -> str | None:
    """The id in a file, or None if it is blank. `content` is None if there was too much."""
    text = "?" if content is None else content.decode("utf-8-sig", "replace").strip()
    if text and not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", text):
        raise ValueError(
            f"{name} must hold a run id of 1 to 64 letters, digits, '-' and '_', as UTF-8; "
            "correct it, or delete it to start a new run."
        )
    return text or None


def _id_file(location: Location, options: Options) -> "_LocalIdFile | _BucketIdFile":
    text = os.fspath(location)
    if scheme_of(text) in BUCKET_SCHEMES:
        return _BucketIdFile(text, options)
    # Path("s3://bucket") has lost a slash, and would quietly become a local folder named "s3:".
    if not text or not is_local(text) or text.startswith(tuple(f"{s}:/" for s in BUCKET_SCHEMES)):
        raise ValueError(
            f"A run id cannot be kept in {redact(text)!r}; give a folder, or an s3://, gs:// or "
            "az:// prefix as a string."
        )
    return _LocalIdFile(os.path.abspath(os.path.expanduser(text)))


class _LocalIdFile:
    def __init__(self, folder: str) -> None:
        self.name = os.path.join(folder, _FILE_NAME)
        self._claim = os.path.join(folder, f".{_FILE_NAME}.claim")

    async def read(self) -> str | None:
        return await run_with_storage_retry_async(_read_file, self.name, path=self.name)

    async def create(self, proposal: str) -> str:
        return await run_with_storage_retry_async(self._create, proposal, path=self.name)

    def _create(self, proposal: str) -> str:
        """An exclusive create cannot decide who replaces an empty file, so a claim does.

        The claim is removed only once the file has an id. So whoever still finds the file blank
        after reading a claim has read the first one, and all who write, write the same.
        """
        self._try_claim(proposal)
        claimed = _read_file(os.path.join(self._claim, _FILE_NAME))
        if (run_id := _read_file(self.name)) is None:
            if (run_id := claimed) is None:
                raise OSError(errno.EAGAIN, "The claimed run id is not visible yet", self._claim)
            write_atomically(self.name, f"{run_id}\n".encode())
        shutil.rmtree(self._claim, ignore_errors=True)
        return run_id

    def _try_claim(self, proposal: str) -> None:
        """Renaming a folder fails if a full one has the name, also where flock and link do not."""
        draft = f"{self._claim}.{unique_id()}"
        os.makedirs(draft)
        try:
            write_atomically(os.path.join(draft, _FILE_NAME), proposal.encode())
            os.rename(draft, self._claim)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _read_file(path: str) -> str | None:
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        content = file.read(_MAX_FILE_BYTES + 1)
        return _parse(content if len(content) <= _MAX_FILE_BYTES else None, path)
    return None


class _BucketIdFile:
    """In a bucket, the write is conditional on the object's version when it was last read."""

    def __init__(self, prefix: str, options: Options) -> None:
        self._url = f"{prefix.rstrip('/')}/{_FILE_NAME}"
        self.name = redact(self._url)
        self._buckets = Buckets({origin_of(prefix): options or {}})
        self._condition: object = "create"

    async def read(self) -> str | None:
        return await self._retried(self._read)

    async def create(self, proposal: str) -> str:
        return await self._retried(lambda: self._create(proposal))

    async def _retried(self, step: Callable[[], Awaitable[T]]) -> T:
        try:
            return await _BUCKET_POLICY.call(step)
        except (TransientError, TimeoutError) as error:
            raise UnavailableError(
                f"gave up on {self.name} ({error}); check the network and the endpoint"
            ) from error

    async def _read(self) -> str | None:
        bucket, key = await self._buckets.locate(self._url)

        async def get(store: Any) -> tuple[Mapping[str, Any], bytes | None]:
            reply = await store.get_async(key)
            meta = reply.meta
            too_long = meta["size"] > _MAX_FILE_BYTES
            return meta, None if too_long else bytes(await reply.bytes_async())

        try:
            meta, content = await bucket.call(self.name, get)
        except NotFoundError:
            self._condition = "create"
            return None
        self._condition = {name: meta[name] for name in ("e_tag", "version") if meta[name]}
        return _parse(content, self.name)

    async def _create(self, proposal: str) -> str:
        bucket, key = await self._buckets.locate(self._url)

        async def put(store: Any) -> None:
            try:
                await store.put_async(key, f"{proposal}\n".encode(), mode=self._condition)
            except Exception as error:
                # By name, since a forked child has a copy of obstore with classes of its own.
                if type(error).__name__ not in ("AlreadyExistsError", "PreconditionError"):
                    raise

        await bucket.call(self.name, put)
        if (run_id := await self._read()) is None:
            raise TransientError(f"{self.name} is being written by another process")
        return run_id
