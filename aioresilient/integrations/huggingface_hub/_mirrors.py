"""The mirrors that the environment names, for the files of huggingface_hub."""

from dataclasses import replace

from aioresilient._api.defaults import with_defaults
from aioresilient._model.location import locked_to
from aioresilient._model.manifest import Manifest
from aioresilient._model.request import Request
from aioresilient._model.resolved import Resolved
from aioresilient._model.urls import origin_of
from aioresilient._progress.snapshot import Progress
from aioresilient._resolve.mirrors import mirrored
from aioresilient.integrations.huggingface_hub._warnings import warn_once


def with_mirrors(request: Request) -> Request:
    """Only its file names them, or else the engine would warn of an idle one for every file."""
    manifest, defaults = _manifest_of(request), with_defaults(request, prefer_mirrors=None)
    repository = locked_to(manifest.source)
    files = mirrored(defaults, manifest.files, single=False, repository=repository)
    resolved = Resolved(Manifest(files, source=manifest.source))
    return replace(request, resolved=(resolved,), prefer_mirrors=defaults.prefer_mirrors)


def warn_if_idle(request: Request, progress: Progress) -> None:
    manifest = _manifest_of(request)
    origin, *mirrors = manifest.files[0].urls
    from_origin_alone = progress.bytes_by_source.keys() == {origin_of(origin)}
    if request.prefer_mirrors and mirrors and from_origin_alone:
        warn_once(f"No mirror gave a file of {manifest.source}; check AIORESILIENT_MIRRORS")


def _manifest_of(request: Request) -> Manifest:
    [resolved] = request.resolved or ()
    return resolved.manifest
