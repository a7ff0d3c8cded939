"""A transfer's progress, on huggingface_hub's own bar or on the caller's `tqdm_class`."""

import contextlib
from typing import Any

from huggingface_hub import file_download

from aioresilient._progress.snapshot import Progress

_NAME_WIDTH = 40


class Bar:
    """As huggingface_hub's does, it opens once bytes arrive."""

    def __init__(self, name: str, size: int | None, tqdm_class: object) -> None:
        self._name = name if len(name) <= _NAME_WIDTH else f"(…){name[-_NAME_WIDTH:]}"
        self._size = size
        self._options: dict[str, Any] = {"tqdm_class": tqdm_class} if tqdm_class else {}
        self._stack = contextlib.ExitStack()
        self._bar: Any = None
        self._shown = 0

    def show(self, progress: Progress) -> None:
        if self._bar is None:
            opening = file_download._get_progress_bar_context(  # type: ignore[attr-defined]
                desc=self._name,
                log_level=file_download.logger.getEffectiveLevel(),
                total=self._size or progress.bytes_total,
                name="huggingface_hub.http_get",
                **self._options,
            )
            self._bar = self._stack.enter_context(opening)
        if (new := progress.bytes_done - self._shown) > 0:
            self._shown += new
            self._bar.update(new)
            # `snapshot_download` has a second bar, for the network's bytes.
            if callable(update_transfer := getattr(self._bar, "update_transfer", None)):
                update_transfer(new)

    def close(self) -> None:
        self._stack.close()
