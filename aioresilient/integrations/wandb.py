"""Weights & Biases runs that a restarted job continues."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from aioresilient._model.paths import url_refusal
from aioresilient._tasks.loop import run_blocking
from aioresilient._tasks.threads import ThreadPool
from aioresilient.integrations._cosmos import cosmos_arguments
from aioresilient.integrations._plain import plain_config
from aioresilient.integrations._rank import is_rank_zero
from aioresilient.integrations._run_id import Location, Options, settle_run_id
from aioresilient.storage import write_bytes

if TYPE_CHECKING:
    from wandb import Run

__all__ = ["get_or_create_run_id", "get_or_create_run_id_sync", "init_wandb", "init_wandb_async"]

_threads = ThreadPool("wandb", limit=4)


async def get_or_create_run_id(
    location: Location,
    *,
    storage_options: Options = None,
    load_from: Location | None = None,
    load_storage_options: Options = None,
) -> str:
    """The id in `wandb_id.txt` under `location`, which is created if it is missing or blank.

    Processes that race all get the same id, and an id that is there is never replaced.

    Args:
        location: A folder, or an `s3://`, `gs://` or `az://` prefix.
        storage_options: obstore's options, such as keys and an endpoint, for `location` alone.
        load_from: Where to look if `location` has no id. One found there is saved in `location`.
        load_storage_options: obstore's options for `load_from` alone.

    Raises:
        ValueError: The file holds something other than an id.
        TransferError: A bucket is missing, refuses access or cannot be reached.
    """
    return await settle_run_id(location, storage_options, load_from, load_storage_options)


def get_or_create_run_id_sync(
    location: Location,
    *,
    storage_options: Options = None,
    load_from: Location | None = None,
    load_storage_options: Options = None,
) -> str:
    """`get_or_create_run_id`, blocking. It also works inside a running loop."""
    return run_blocking(
        lambda: settle_run_id(location, storage_options, load_from, load_storage_options)
    )


def init_wandb(config: object = None, model: object = None, **options: Any) -> Run | None:
    """On rank 0, start or continue the run that belongs to a folder. Elsewhere, return None.

    Args:
        config: A dict, dataclass, attrs object or OmegaConf. It is resolved to plain data, saved
            as `config.yaml` in the folder, and given to wandb. A Cosmos config also supplies the
            options that are not given.
        model: Not used. Cosmos passes it.
        **options: `folder`, the run's local folder, is required. `location` (by default the
            folder), `storage_options`, `load_from` and `load_storage_options` go to
            `get_or_create_run_id`. The rest, such as `project`, `group`, `name` and `mode`, go to
            `wandb.init`, where `resume` is "allow" and `force` is true unless they are given.
    """
    if not is_rank_zero():
        return None
    start = _Start(config, options)
    return start.init(options.get("id") or run_blocking(start.run_id))


async def init_wandb_async(
    config: object = None, model: object = None, **options: Any
) -> Run | None:
    """`init_wandb` for async code. A run that starts after a cancel is finished again."""
    if not is_rank_zero():
        return None
    start = await _threads.run(_Start, config, options)
    run_id = options.get("id") or await start.run_id()
    return await _threads.run(start.init, run_id, undo=lambda run: run.finish())


class _Start:
    """The start of one run. Making it checks the arguments, and writes nothing."""

    def __init__(self, config: object, options: dict[str, Any]) -> None:
        self._init, self._dump = _import_packages()
        self._config = plain_config(config)
        options = {"force": True, **cosmos_arguments(config), **options}
        if not (options.get("resume_from") or options.get("fork_from")):  # Each excludes resume.
            options.setdefault("resume", "allow")
        folder = options.pop("folder", None)
        if not folder or url_refusal(os.fspath(folder)) or "dir" in options:
            raise TypeError(
                "init_wandb needs folder=, a local folder, in place of wandb's dir=; "
                "to keep the run id in a bucket, add location=."
            )
        self._folder = os.path.abspath(os.path.expanduser(folder))
        self.run_id = functools.partial(
            settle_run_id,
            options.pop("location", None) or self._folder,
            options.pop("storage_options", None),
            options.pop("load_from", None),
            options.pop("load_storage_options", None),
        )
        self._options = options

    def init(self, run_id: str) -> Run:
        text = self._dump(self._config, sort_keys=False, allow_unicode=True)
        write_bytes(os.path.join(self._folder, "config.yaml"), text.encode())
        return self._init(**{**self._options, "id": run_id}, dir=self._folder, config=self._config)


def _import_packages() -> tuple[Callable[..., Run], Callable[..., str]]:
    try:
        import wandb
        import yaml
    except ModuleNotFoundError as error:
        raise ImportError("init_wandb needs `pip install aioresilient[wandb]`.") from error
    return wandb.init, yaml.safe_dump
