"""Which process of a distributed job is the first."""

import os

from aioresilient._imports import imported

_GLOBAL = ("RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK")
# Each can only rule a process out. SLURM's is inherited by all the workers that a task spawns.
_PARTIAL = ("SLURM_PROCID", "NODE_RANK", "GROUP_RANK", "LOCAL_RANK")


def is_rank_zero() -> bool:
    """Ask `torch.distributed` if it is initialized, and else the launcher's variables."""
    distributed = imported("torch.distributed")  # Never imported here: it takes seconds.
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return bool(distributed.get_rank() == 0)
    for name in _GLOBAL:
        if (rank := _rank_in(name)) is not None:
            return rank == 0
    return not any(map(_rank_in, _PARTIAL))


def _rank_in(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    if text in ("", "-1"):  # Many training scripts write -1 for "not distributed".
        return None
    if not text.isdecimal():
        raise ValueError(f"{name}={text!r} is not a rank; set it to a whole number or unset it.")
    return int(text)
