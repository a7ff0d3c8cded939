"""The engine, set up for a repository of kernels. It is imported at the first miss."""

import dataclasses
import functools
import logging
import math
from typing import TYPE_CHECKING

from aioresilient._api.configure import default_rate
from aioresilient._model.settings import DEFAULT_POLICY, Settings, Timeouts
from aioresilient._retry import Retry
from aioresilient._tasks.threads import ThreadPool

if TYPE_CHECKING:
    from aioresilient._api.runner import EngineRunner

logger = logging.getLogger("aioresilient.flashinfer")
threads = ThreadPool("flashinfer", limit=8)

THROTTLING_STATUSES = frozenset({403})
"""NVIDIA's CDN answers 403 when it throttles. The repository is public, so it is no denial."""


@functools.lru_cache(maxsize=8)
def runner_for(policy: Retry = DEFAULT_POLICY, *, throttled: bool = True) -> "EngineRunner":
    """Calls with the same limits share their connections."""
    from aioresilient._api.runner import EngineRunner

    settings = Settings(
        max_rate=default_rate(),
        policy=policy,
        transient_statuses=THROTTLING_STATUSES if throttled else frozenset(),
    )
    if policy.attempts is not None:  # They are all made, even if the host never answers.
        settings = dataclasses.replace(settings, timeouts=Timeouts(first_reply=math.inf))
    return EngineRunner(settings)
