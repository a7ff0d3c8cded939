"""When an option has no effect, so that none is ignored in silence.

Every option of the library's calls and of the command line has a row in `RULES`, under the
library's name for it. A test fails for an option without one.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from aioresilient._model import variables
from aioresilient._model.location import (
    HttpLocation,
    HubMirror,
    RepoLocation,
    locked_to,
    parse_mirror,
    parse_source,
)
from aioresilient._model.manifest import Manifest
from aioresilient._model.record import record
from aioresilient._model.request import SourceLike
from aioresilient._model.urls import HTTP_SCHEMES, origin_of, scheme_of
from aioresilient.errors import ManifestError


@record
class Usage:
    """One call or command line, before anything has been requested."""

    command: str
    """The command, or the one that does what the library's call does."""
    options: Mapping[str, Any]
    """Those that were given."""
    sources: Sequence[SourceLike] = ()
    """Empty until they are known, and for a command that takes none."""
    endpoint: str = ""


@record
class Rule:
    when: Callable[[Usage], bool]
    message: str
    """It follows the option's name. `{value}` is its value, and `{name}` another option."""
    refuse: bool = False
    """Only for what has never worked: a program that works today gets a warning."""


def all_on_hub(sources: Sequence[SourceLike], endpoint: str) -> bool:
    """Whether each source is a repository on the Hub, or a lock file of one."""

    def is_on_hub(source: SourceLike) -> bool:
        if isinstance(source, Manifest):
            return locked_to(source.source) is not None
        return isinstance(parse_source(source, endpoint=endpoint), RepoLocation)

    return all(map(is_on_hub, sources))


def has_mirrors(sources: Sequence[SourceLike], named: Sequence[object]) -> bool:
    entries = (entry for each in sources if isinstance(each, Manifest) for entry in each.files)
    return bool(named or variables.mirrors()) or any(len(entry.urls) > 1 for entry in entries)


def _fits_the_cache(usage: Usage) -> bool:
    return "checksums" not in usage.options and all_on_hub(usage.sources, usage.endpoint)


def _goes_to_cache(usage: Usage) -> bool:
    given = usage.options.keys() & {"to", "to_cache", "cache_dir"}
    asked = usage.command in ("get", "verify") and bool(given) and "to" not in given
    return asked and _fits_the_cache(usage)


def _no_revision(usage: Usage) -> bool:
    """For a lock file that goes into the cache, it names the ref."""
    return _no_repository(usage) and not _goes_to_cache(usage)


def _no_mirror(usage: Usage) -> bool:
    return bool(usage.sources) and not has_mirrors(usage.sources, usage.options.get("mirrors", ()))


def _locations(usage: Usage) -> list[object]:
    return [
        source if isinstance(source, Manifest) else parse_source(source, endpoint=usage.endpoint)
        for source in usage.sources
    ]


def _no_repository(usage: Usage) -> bool:
    """With a checksum list, even a URL on the Hub is a plain base."""
    listed = any(isinstance(source, RepoLocation) for source in _locations(usage))
    return bool(usage.sources) and (not listed or "checksums" in usage.options)


def _has_hub_lock(usage: Usage) -> bool:
    return any(isinstance(item, Manifest) and locked_to(item.source) for item in usage.sources)


def _cache_unused(usage: Usage) -> bool:
    return _no_repository(usage) and (usage.command == "lock" or not _has_hub_lock(usage))


def _lock_goes_here(usage: Usage) -> bool:
    unplaced = usage.command not in ("lock", "put") and "to" not in usage.options
    return unplaced and _no_repository(usage) and not _goes_to_cache(usage)


def _hub_unused(usage: Usage) -> bool:
    def urls() -> Iterator[str]:
        yield from map(str, (*usage.options.get("mirrors", ()), usage.options.get("checksums")))
        for source in usage.sources:
            if isinstance(source, Manifest):
                yield from (url for entry in source.files for url in entry.urls)
            else:
                yield str(source).strip()

    hub = origin_of(usage.endpoint)
    return _cache_unused(usage) and not any(origin_of(u.removeprefix("hf+")) == hub for u in urls())


def _no_url(usage: Usage) -> bool:
    return bool(usage.sources) and not any(
        isinstance(source, str) and scheme_of(source.strip()) in HTTP_SCHEMES
        for source in usage.sources
    )


def _named_by_listing(usage: Usage) -> bool:
    plain_url = any(isinstance(source, HttpLocation) for source in _locations(usage))
    return bool(usage.sources) and (not plain_url or "checksums" in usage.options)


def _headers_unused(usage: Usage) -> bool:
    entries = (e for source in usage.sources if isinstance(source, Manifest) for e in source.files)
    return _no_url(usage) and not any(scheme_of(e.urls[0]) in HTTP_SCHEMES for e in entries)


def _no_transfer(usage: Usage) -> bool:
    only_checks = usage.command == "verify" and "repair" not in usage.options
    return only_checks or "dry_run" in usage.options


def _mirrors_unused(usage: Usage) -> bool:
    """Without a transfer, a mirror may still list a repository, or tell the size of a file."""
    return (
        _no_transfer(usage)
        and {type(source) for source in _locations(usage)} == {RepoLocation}
        and not any(isinstance(parse_mirror(text), HubMirror) for text in usage.options["mirrors"])
    )


def _prints_manifest(usage: Usage) -> bool:
    return usage.command == "lock"


def _format_is(*names: str) -> Callable[[Usage], bool]:
    return lambda usage: usage.options["format"] in names


_ALWAYS_APPLIES: tuple[Rule, ...] = ()
_CHECKED_LATER: tuple[Rule, ...] = ()
"""It depends on the files or the cluster, so the code that lists those warns or refuses."""
_CLIENT_WIDE: tuple[Rule, ...] = ()
"""A client serves many calls, and not every one has to use each of its settings."""
_NOTHING_FETCHED = "is ignored: no file is fetched"
_NO_EVENTS = "is ignored: 'lock' prints its result alone, and no events"

RULES: Mapping[str, tuple[Rule, ...]] = {
    # Which files.
    "revision": (Rule(_no_revision, "{value!r} is ignored: only a repository on the Hub has one"),),
    "repo_type": (Rule(_no_repository, "is ignored: only a repository on the Hub has a type"),),
    "include": _CHECKED_LATER,
    "exclude": _CHECKED_LATER,
    "weights": _CHECKED_LATER,
    "checksums": _CHECKED_LATER,
    "sha256": (
        Rule(
            lambda usage: len(usage.sources) > 1,
            "is the digest of one file, and there are several sources; use {checksums}",
            refuse=True,
        ),
    ),
    "manifests": _ALWAYS_APPLIES,
    "input_file": _ALWAYS_APPLIES,
    "hash": (
        Rule(
            lambda usage: "check" in usage.options,
            "is ignored: {check} reads the files that it has to",
        ),
    ),
    # From where.
    "mirrors": (Rule(_mirrors_unused, _NOTHING_FETCHED),),
    "prefer_mirrors": (
        Rule(_no_mirror, "is ignored: there is no mirror; add {mirrors}"),
        Rule(_no_transfer, _NOTHING_FETCHED),
    ),
    "token": (
        Rule(_hub_unused, "is ignored: it is sent to the Hub alone, and no source is there"),
    ),
    "headers": (
        Rule(_headers_unused, "is ignored: headers go only to a source that is an http(s) URL"),
    ),
    "endpoint": _CLIENT_WIDE,
    "buckets": _CLIENT_WIDE,
    "sources": _ALWAYS_APPLIES,
    "transport": _CLIENT_WIDE,
    "retry": _CLIENT_WIDE,
    # To where.
    "content_disposition": (
        Rule(_named_by_listing, "is ignored: it names only the file of a plain http(s) URL"),
    ),
    "to": _ALWAYS_APPLIES,
    "to_cache": (
        Rule(
            lambda usage: "to" in usage.options,
            "cannot be combined with {to}; drop one",
            refuse=True,
        ),
        Rule(
            lambda usage: not _fits_the_cache(usage),
            "takes only a repository on the Hub, or its lock file given as a manifest; "
            "use {to} for any other source",
            refuse=True,
        ),
    ),
    "delete": _CHECKED_LATER,
    "cache_dir": (
        Rule(_cache_unused, "is ignored: only files of a repository on the Hub use the cache"),
        Rule(
            lambda usage: _lock_goes_here(usage) and _has_hub_lock(usage),
            "is only read: a manifest's files go into the current folder, or into {to}",
        ),
    ),
    # How.
    "connections": _ALWAYS_APPLIES,
    "max_rate": (Rule(_no_transfer, _NOTHING_FETCHED),),
    "max_bytes": _ALWAYS_APPLIES,
    "timeout": _ALWAYS_APPLIES,
    "fresh": (Rule(_no_transfer, "is ignored: {dry_run} removes nothing"),),
    "keep_going": (
        Rule(_no_transfer, _NOTHING_FETCHED),
        Rule(
            lambda usage: "ray" in usage.options,
            "cannot be combined with {ray}, where a node has all files or fails; drop one",
            refuse=True,
        ),
    ),
    "dry_run": _ALWAYS_APPLIES,
    "repair": _ALWAYS_APPLIES,
    # Cleaning.
    "max_size": _CHECKED_LATER,
    "older_than": _CHECKED_LATER,
    "keep": (
        Rule(
            lambda usage: usage.options.keys().isdisjoint({"max_size", "older_than"}),
            "only spares partial files: no revision is removed without {max_size} or {older_than}",
        ),
    ),
    # On a cluster. The names after the first two are `prefetch_cluster`'s.
    "ray": (
        Rule(
            lambda usage: "dry_run" in usage.options,
            "cannot be combined with {dry_run}, which looks at this machine alone; drop one",
            refuse=True,
        ),
    ),
    "ray_label": (
        Rule(lambda usage: "ray" not in usage.options, "needs {ray}; add that", refuse=True),
    ),
    "address": _CHECKED_LATER,
    "labels": _ALWAYS_APPLIES,
    "stall_timeout": _ALWAYS_APPLIES,
    "check": _ALWAYS_APPLIES,
    # Output.
    "progress": _ALWAYS_APPLIES,
    "quiet": _ALWAYS_APPLIES,
    "verbose": _ALWAYS_APPLIES,
    "json": (Rule(_prints_manifest, _NO_EVENTS),),
    # For command lines that were written for `hf download`.
    "force_download": _ALWAYS_APPLIES,
    "resume_download": (Rule(lambda _: True, "is ignored: a download always resumes"),),
    "local_dir_use_symlinks": (
        Rule(lambda _: True, "is ignored: a folder always gets real files"),
    ),
    "format": (
        Rule(_format_is("agent"), "{value!r} is ignored: for programs there is {json}"),
        Rule(lambda usage: _format_is("json")(usage) and _prints_manifest(usage), _NO_EVENTS),
        Rule(
            lambda usage: _format_is("auto", "human")(usage) and "json" in usage.options,
            "{value!r} is ignored: {json} is given too",
        ),
    ),
}


def check_options(usage: Usage, spell: Callable[[str], str] = str) -> list[str]:
    """The warnings for `usage`, in which `spell` gives each option's name as the user writes it.

    Raises:
        ManifestError: A rule refuses it.
    """
    warnings = []
    for name, value in usage.options.items():
        for rule in RULES.get(name, ()):
            if _holds(rule, usage):
                names = {other: spell(other) for other in RULES}
                message = f"{spell(name)} {rule.message.format(value=value, **names)}"
                if rule.refuse:
                    raise ManifestError(message)
                warnings.append(message)
    return warnings


def _holds(rule: Rule, usage: Usage) -> bool:
    try:
        return rule.when(usage)
    except ManifestError:  # A source cannot be parsed, which the call is about to report.
        return False
