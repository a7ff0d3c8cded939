"""What a download does unasked: by the environment's variables, and by what its options imply."""

from dataclasses import replace

from aioresilient._api.configure import default_rate
from aioresilient._model import variables
from aioresilient._model.location import parse_mirror
from aioresilient._model.manifest import Manifest
from aioresilient._model.option_rules import all_on_hub, has_mirrors
from aioresilient._model.request import Request
from aioresilient._sources import hub_env
from aioresilient.errors import ManifestError


def with_defaults(request: Request, *, prefer_mirrors: bool | None) -> Request:
    """`prefer_mirrors` is None where the caller has not said."""
    if prefer_mirrors is None:
        prefer_mirrors = variables.prefer_mirrors() and has_mirrors(
            request.sources, request.mirrors
        )
    names_cache = request.cache_dir is not None and not (request.to or request.checksums)
    return replace(
        request,
        default_mirrors=default_mirrors(request),
        prefer_mirrors=bool(prefer_mirrors),
        to_cache=request.to_cache or (names_cache and _has_only_hub_locks(request)),
    )


def default_mirrors(request: Request) -> tuple[str, ...]:
    return () if request.mirrors else _checked_mirrors()


def check_variables() -> None:
    """Raise now what the first download would, for a program that may get there much later."""
    variables.prefer_mirrors()
    _checked_mirrors()
    variables.workers()
    default_rate()


def _has_only_hub_locks(request: Request) -> bool:
    """Beside repositories, which go into the cache anyway."""
    has_lock = any(isinstance(source, Manifest) for source in request.sources)
    return has_lock and all_on_hub(request.sources, hub_env.endpoint())


def _checked_mirrors() -> tuple[str, ...]:
    for mirror in (mirrors := variables.mirrors()):
        try:
            parse_mirror(mirror)
        except ManifestError as error:
            raise ManifestError(f"in AIORESILIENT_MIRRORS, {error}") from None
    return mirrors
