"""The names under which a call counts its bytes: each mirror as it was given, or else the host."""

import os

from aioresilient._model.entry import Entry
from aioresilient._model.location import parse_mirror
from aioresilient._model.request import Request, StrPath
from aioresilient._model.urls import is_local, origin_of, redact


def mirror_name(request: Request, mirror: StrPath) -> str:
    base = parse_mirror(mirror).base
    return request.absolute(base) if is_local(base) else redact(base).rstrip("/")


class MirrorNames:
    def __init__(self, request: Request) -> None:
        names = (mirror_name(request, mirror) for mirror in request.mirrors)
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
