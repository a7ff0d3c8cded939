"""The names under which a call counts its bytes: each mirror as it was given, or else the host."""

import os
import re

from aioresilient._model.entry import Entry
from aioresilient._model.location import parse_mirror
from aioresilient._model.request import Request, StrPath
from aioresilient._model.urls import is_local, origin_of, redact

PLACEHOLDER = re.compile(r"\{(repo|commit)\}")


def mirror_name(request: Request, mirror: StrPath) -> str:
    """Of one with placeholders, the folder above the first."""
    base = parse_mirror(mirror).base
    if found := PLACEHOLDER.search(base):
        base = os.path.dirname(base[: found.start()])
    return request.absolute(base) if is_local(base) else redact(base).rstrip("/")


def may_mirror(request: Request, entry: Entry) -> bool:
    """The environment's mirrors hold many sources, so only a digest shows a file to be this one."""
    return bool(request.mirrors or entry.digest or request.sha256)


class MirrorNames:
    def __init__(self, request: Request) -> None:
        names = (mirror_name(request, mirror) for mirror in request.all_mirrors)
        self._longest_first = sorted(names, key=len, reverse=True)

    def of(self, url: str, entry: Entry) -> str:
        """A file's first URL is its origin, even where that lies below a mirror."""
        if self._longest_first and url != entry.urls[0]:
            plain = f"{redact(url)}/"
            for name in self._longest_first:
                if plain.startswith(f"{name}/"):
                    return name
        if not is_local(url):
            return origin_of(url)
        folder = url.removesuffix(f"/{entry.path}")
        return (os.path.dirname(url) if folder == url else folder) or "."
