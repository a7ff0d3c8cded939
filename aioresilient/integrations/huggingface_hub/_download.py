"""One file for huggingface_hub, which has looked it up and holds its lock."""

import contextlib
import errno
import logging
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import file_download, hf_hub_url

from aioresilient import is_transient  # First, for the reason that `aioresilient._load` gives.
from aioresilient._api.call import INTERVAL
from aioresilient._api.configure import checked_headers
from aioresilient._api.functions import start
from aioresilient._model.digest import Digest
from aioresilient._model.entry import SMALL, Entry
from aioresilient._model.manifest import Manifest
from aioresilient._model.paths import STATE_FOLDER, printable
from aioresilient._model.request import HeldFile, Request
from aioresilient._model.resolved import Resolved
from aioresilient._store.files import matches, remove, unique_id
from aioresilient._store.layout import short_hash
from aioresilient._store.volume import free_bytes
from aioresilient.errors import DiskError, IntegrityError, ManifestError, TransferError
from aioresilient.integrations.huggingface_hub._bar import Bar
from aioresilient.integrations.huggingface_hub._digests import as_git_hash, digest_of
from aioresilient.integrations.huggingface_hub._lookup import Lookup
from aioresilient.integrations.huggingface_hub._mirrors import warn_if_idle, with_mirrors

Arguments = Mapping[str, Any]
"""Those of `_download_to_tmp_and_move`."""

_WORTH_RENEWING = 2 << 20
"""A larger file may outlast its signed URL, so the engine gets the URL that signs a new one."""

_logger = logging.getLogger("aioresilient")


def download(lookup: Lookup, given: Arguments, own: Callable[..., None]) -> None:
    """Where the engine fails, `own` has a try: it raises the error that the program expects."""
    if given["destination_path"].exists() and not given["force_download"]:
        return
    name = printable(given["filename"])
    file = _File(lookup, given)
    if file.is_small() and _first_try(file, own):
        return
    try:
        with contextlib.closing(Bar(name, given["expected_size"], given.get("tqdm_class"))) as bar:
            file.by_engine(bar)
        return
    except IntegrityError as error:
        raise OSError(f"Consistency check failed: {error}") from error
    except TransferError as error:
        if isinstance(error, DiskError) and file.lacks_room():
            raise OSError(errno.ENOSPC, str(error)) from error
        _logger.warning("Leaving %s to huggingface_hub's own downloader: %s", name, error)
    if not file.by_huggingface_hub(own):
        raise OSError(f"Consistency check failed: {name} does not match its digest; try again")


def _first_try(file: "_File", own: Callable[..., None]) -> bool:
    """One request on huggingface_hub's open connection costs less than a call of the engine."""
    try:
        return file.by_huggingface_hub(own)
    except Exception as error:
        if not is_transient(error):
            raise
        return False


class _File:
    def __init__(self, lookup: Lookup, given: Arguments) -> None:
        self._lookup = lookup
        self._given = given
        self._destination: Path = given["destination_path"]
        self._size: int | None = given["expected_size"]
        self._is_blob = given["incomplete_path"].parent == self._destination.parent
        self._git_hash = as_git_hash(given["etag"])

    def digest(self) -> Digest | None:
        return digest_of(self._lookup, self._given["filename"], self._given["etag"])

    def is_small(self) -> bool:
        """The Hub's redirect gives no size for a file in git, where only small ones are kept."""
        if self._given["xet_file_data"] is not None:
            return False
        return self._git_hash is not None if self._size is None else self._size <= SMALL

    def by_engine(self, bar: Bar) -> None:
        digest, size = self.digest(), self._size
        # The engine hashes as bytes arrive, and git's hash starts with their count.
        if digest is not None and digest.needs_size and size is None:
            with self._unchecked() as path:
                _transfer(self._request(path, None, None), bar)
                if self._publish_if_right(path):
                    return
                size = path.stat().st_size
        _transfer(self._request(self._destination, size, digest), bar)

    def by_huggingface_hub(self, own: Callable[..., None]) -> bool:
        """False if its bytes are wrong, which it does not check itself."""
        with self._unchecked() as path:
            own(**{**self._given, "destination_path": path})
            return self._publish_if_right(path)

    def lacks_room(self) -> bool:
        free = free_bytes(str(self._destination.parent))
        return free is not None and free < (self._size or 1)

    @contextlib.contextmanager
    def _unchecked(self) -> Iterator[Path]:
        """A name like those of huggingface_hub's own partial files."""
        incomplete = self._given["incomplete_path"]
        path = incomplete.with_name(f"{incomplete.stem}.{unique_id():.8}.incomplete")
        try:
            yield path
        finally:
            remove(path)

    def _publish_if_right(self, path: Path) -> bool:
        if right := self._is_right(str(path)):
            file_download._chmod_and_move(path, self._destination)
        return right

    def _is_right(self, path: str) -> bool:
        if self._git_hash is not None and matches(path, self._git_hash):  # It spares a listing.
            return True
        return (digest := self.digest()) is None or matches(path, digest)

    def _request(self, path: Path, size: int | None, digest: Digest | None) -> Request:
        urls, headers = self._urls_and_headers()
        entry = Entry(path=self._given["filename"], urls=urls[:1], size=size, digest=digest)
        try:
            headers = checked_headers(headers)
        except (TypeError, ValueError) as error:
            raise ManifestError(str(error)) from None
        lookup = self._lookup
        # By these two, the engine finds the versions of the file that it can reuse.
        source = f"hf://{lookup.repo_type}s/{lookup.repo_id}@{lookup.commit}"
        cache = self._destination.absolute().parents[2] if self._is_blob else None
        return Request(
            sources=urls,  # Their origins get the headers.
            resolved=(Resolved(Manifest([entry], source=source)),),
            cache_dir=cache,
            held=HeldFile(str(path.absolute()), *self._state_and_key()),
            headers=headers,
            token=False,
        )

    def _urls_and_headers(self) -> tuple[tuple[str, ...], dict[str, str]]:
        """The URL to read, and any other that may see the headers."""
        lookup, given = self._lookup, self._given
        # A Xet file has no signed URL yet, and the URL that it has may name a branch that moves.
        if (self._size or 0) <= _WORTH_RENEWING and given["xet_file_data"] is None:
            return (lookup.url,), given["headers"]
        repo: dict[str, Any] = {"repo_type": lookup.repo_type, "endpoint": lookup.endpoint}
        url = hf_hub_url(lookup.repo_id, given["filename"], revision=lookup.commit, **repo)
        # A mirror may redirect to the Hub, which huggingface_hub then trusts with the token.
        trusted = given["headers"] == lookup.headers
        return (url, lookup.url) if trusted else (url,), lookup.headers

    def _state_and_key(self) -> tuple[str, str]:
        """Those that `get` has: so each resumes the other's partial files, and `clean` sees all."""
        path, filename = self._destination.absolute(), self._given["filename"]
        if self._is_blob:
            key = path.name if path.name.isalnum() else short_hash(path.name)
            return str(path.parents[1] / STATE_FOLDER), key
        return str(path.parents[filename.count("/")] / STATE_FOLDER), short_hash(filename)


def _transfer(request: Request, bar: Bar) -> None:
    """Whatever the progress bar raises cancels the transfer: programs use that to stop one."""
    request = with_mirrors(request)
    call = start(request)

    def follow() -> None:
        while not call.work.block(INTERVAL):
            if (progress := call.tracker.snapshot()).bytes_done:
                bar.show(progress)

    try:
        call.work.owned_blocking(follow)
    except TransferError as error:
        raise error.with_traceback(None) from None  # Thirty frames would bury its message.
    bar.show(progress := call.tracker.snapshot())
    warn_if_idle(request, progress)
