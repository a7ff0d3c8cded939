"""The engine, set up for a repository of kernels. It is imported at the first miss."""

import dataclasses
import functools
import logging
import math
from typing import TYPE_CHECKING

from aioresilient._retry import Retry
from aioresilient._tasks.threads import Workers
from aioresilient._transfer.settings import DEFAULT_POLICY, Settings

if TYPE_CHECKING:
    from aioresilient._transfer.session import Session

logger = logging.getLogger("aioresilient.flashinfer")
threads = Workers("flashinfer", limit=8)

THROTTLED = frozenset({403})
"""NVIDIA's CDN answers so when its rate or bot rules fire, and the repository is public."""


@functools.lru_cache(maxsize=8)
def session_for(policy: Retry = DEFAULT_POLICY, *, throttled: bool = True) -> "Session":
    """Calls with the same limits share their connections."""
    from aioresilient._transfer.session import Session

    settings = Settings(policy=policy, transient_statuses=THROTTLED if throttled else frozenset())
    if policy.attempts is not None:  # They are all made, even if the host never answers.
        settings = dataclasses.replace(settings, first_answer=math.inf)
    return Session(settings)
