"""Lets pickles load that name `Manifest`, `Progress` and their parts under this package."""

import sys

from aioresilient._model import digest, entry, manifest
from aioresilient._progress import snapshot

sys.modules.update(
    {
        f"{__name__}.digest": digest,
        f"{__name__}.entry": entry,
        f"{__name__}.manifest": manifest,
        f"{__name__}.progress": snapshot,
    }
)
