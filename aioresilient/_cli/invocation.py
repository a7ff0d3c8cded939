"""From the parsed command line to an engine and a request."""

import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import field, replace
from functools import partial
from typing import Any, Self, TypeVar

import click

from aioresilient._api.configure import make_settings
from aioresilient._api.defaults import default_mirrors, with_defaults
from aioresilient._cli.documents import STANDARD_INPUT, read_document, read_manifests
from aioresilient._cli.given import ARGUMENTS, option_warnings
from aioresilient._cli.options import Options
from aioresilient._cli.output import Output
from aioresilient._cli.running import run
from aioresilient._engine.engine import Engine
from aioresilient._model import variables
from aioresilient._model.location import RepoLocation, parse_source
from aioresilient._model.paths import quoted
from aioresilient._model.record import record
from aioresilient._model.request import Request, SourceLike
from aioresilient._model.select import select
from aioresilient._progress.tracker import ProgressTracker
from aioresilient._sources.hub_env import endpoint
from aioresilient._workers.supervisor import Supervisor

T = TypeVar("T")

_SOURCE = r"""(?x)[\w+]+://.* | (?:\.\.?|~[^/]*)(?:/.*)? | /.*   # A URL or a local path.
      | (?:www\.)?(?:huggingface|hf)\.co/.*
      | (?:(?:models|datasets|spaces|kernels)/)?[\w.-]+/  # A repository whose name...
        (?![^@]*\.[A-Za-z]\w*$)[\w.-]+(?:@.+)?            # ...has no extension."""
_SOURCE_OR_FILE = r"[\w.-]+/[\w.-]+(?:/[^*?]*[^*?/])?"
"""`onnx/model.onnx` is a file, but `openai/whisper-tiny.en` is a repository."""


@record
class Invocation:
    supervisor: Supervisor
    request: Request
    output: Output
    file: str | None = None
    """The one file that was named after a repository, if that is all that was asked for."""
    started: float = field(default_factory=time.monotonic)

    @property
    def engine(self) -> Engine:
        return self.supervisor.engine

    def run(
        self,
        step: Callable[[Request, ProgressTracker], Awaitable[T]],
        *,
        summary: bool = False,
        tracker: ProgressTracker | None = None,
    ) -> T:
        """Call one of the engine's methods. The steps of a command share one --timeout."""
        request = self.request
        if request.timeout is not None:
            left = request.timeout - (time.monotonic() - self.started)
            request = replace(request, timeout=max(round(left, 1), min(request.timeout, 0.1)))
        return run(partial(step, request), self.output, summary=summary, tracker=tracker)

    def with_request(self, **changes: Any) -> Self:
        return replace(self, request=replace(self.request, **changes))


def prepare(options: Options, output: Output) -> Invocation:
    invocation = _with_other_arguments(_for_first_argument(options, output), options)
    for warning in option_warnings(invocation.request.sources, endpoint()):
        output.warn(warning)
    return invocation


def prepare_download(options: Options, output: Output) -> Invocation:
    """`prepare`, with the defaults that hold for a download."""
    invocation = prepare(options, output)
    try:
        request = with_defaults(invocation.request, prefer_mirrors=options.prefer_mirrors or None)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    return replace(invocation, request=request)


def _for_first_argument(options: Options, output: Output) -> Invocation:
    try:
        settings = make_settings(
            token=options.token, connections=options.connections, max_rate=options.max_rate
        )
        variables.workers()
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    listed = options.input_file is not None
    sources = _listed_sources(options) if listed else _sources(options, options.words[:1])
    request = Request(
        sources=sources,
        side_by_side=len(sources) > 1 or (listed and isinstance(sources[0], str)),
        to=options.to,
        to_cache=options.to_cache,
        delete=options.delete,
        keep_going=options.keep_going,
        hash=options.hash,
        headers=options.headers,
        revision=options.revision,
        include=options.include,
        exclude=options.exclude,
        weights=options.weights,
        mirrors=options.mirrors,
        checksums=options.checksums,
        sha256=options.sha256,
        content_disposition=options.content_disposition,
        cache_dir=options.cache_dir,
        fresh=options.fresh or options.force_download,
        distrust=options.force_download,
        max_bytes=options.max_bytes,
        timeout=options.timeout,
    )
    if options.checksums == STANDARD_INPUT and not options.manifests:
        request.piped[STANDARD_INPUT] = read_document("--checksums", STANDARD_INPUT)
    return Invocation(Supervisor(settings, own_process=True), request, output)


def _with_other_arguments(invocation: Invocation, options: Options) -> Invocation:
    """The arguments after the first are either files of that repository, or more sources."""
    if len(options.words) < 2:
        return invocation
    names = _file_names(options.words[1:], invocation)
    if not names:
        return invocation.with_request(sources=_sources(options, options.words), side_by_side=True)
    _check_not_excluded(names)
    only_file = len(names) == 1 and not options.include and not re.search(r"[*?]|/$", names[0])
    invocation = invocation.with_request(include=(*names, *options.include))
    return replace(invocation, file=names[0] if only_file else None)


def _check_not_excluded(names: tuple[str, ...]) -> None:
    """huggingface-cli took several patterns after one --exclude. Here they would be fetched."""
    arguments = click.get_current_context().meta[ARGUMENTS]
    for flag, word in zip(arguments, arguments[2:], strict=False):
        if flag == "--exclude" and word in names:
            raise click.UsageError(
                f"it is unclear whether {quoted(word)} is wanted; "
                "write --include or --exclude before it"
            )


def _sources(options: Options, words: tuple[str, ...]) -> tuple[SourceLike, ...]:
    if options.manifests:
        if words:
            raise click.UsageError("--manifest takes the place of SOURCE; give only one of them")
        return read_manifests(options.manifests)
    if not words:
        raise click.UsageError("no source is given; name a repository (org/name), URL or folder")
    return tuple(_with_repo_type(word, options) for word in words)


def _listed_sources(options: Options) -> tuple[SourceLike, ...]:
    from aioresilient._cli.input_file import parse_input_file

    if options.words or options.manifests:
        raise click.UsageError(
            "--input-file takes the place of SOURCE and --manifest; give only one"
        )
    listed = parse_input_file(read_document("--input-file", options.input_file or ""))
    return _sources(options, listed) if isinstance(listed, tuple) else (listed,)


def _with_repo_type(word: str, options: Options) -> str:
    """Apply --repo-type to a source that does not say its own."""
    if options.repo_type is None:
        return word
    source = parse_source(word, revision=options.revision, endpoint=endpoint())
    if not isinstance(source, RepoLocation) or source.kind == options.repo_type:
        return word
    if not word.strip().startswith(source.repo):
        raise click.UsageError(
            f"{source.repo} is given as a {source.kind} and as a {options.repo_type}; "
            "drop --repo-type"
        )
    return f"{options.repo_type}s/{word.strip()}"


def _file_names(words: tuple[str, ...], invocation: Invocation) -> tuple[str, ...]:
    """The words after the first, if they name files in it, as they do for `hf download`."""
    first = str(invocation.request.sources[0])
    source = parse_source(first, revision=invocation.request.revision, endpoint=endpoint())
    if all(re.fullmatch(_SOURCE, word) for word in words) or not isinstance(source, RepoLocation):
        return ()
    if len(words) == 1 and not (
        invocation.request.include or re.fullmatch(_SOURCE_OR_FILE, words[0])
    ):
        return words

    whole = invocation.with_request(
        include=(),
        exclude=(),
        weights=None,
        sha256=None,
        max_bytes=None,
        default_mirrors=default_mirrors(invocation.request),
    )
    [resolved] = whole.run(invocation.engine.resolve)
    files = resolved.manifest.files
    top_level = {entry.path.partition("/")[0] for entry in files}
    names = [word for word in words if _is_file_name(word, top_level)]
    if not names:
        return ()
    if len(names) < len(words):
        other = next(word for word in words if word not in names)
        raise click.UsageError(
            f"{source.repo} has no {quoted(other.partition('?')[0])}, and file names cannot be "
            "mixed with further sources; check the name, or run two commands"
        )
    # One matching pattern would satisfy the engine, but every name must match.
    for name in set(names) - {entry.path for entry in files}:
        select(files, include=[name], what=source.repo)
    return words


def _is_file_name(word: str, top_level: set[str]) -> bool:
    if word.partition("/")[0] in top_level:
        return True
    return not (re.fullmatch(_SOURCE, word) or re.fullmatch(_SOURCE_OR_FILE, word))
