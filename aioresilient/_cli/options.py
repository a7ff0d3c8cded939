"""The options that `get`, `lock` and `verify` share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from aioresilient._cli.durations import duration
from aioresilient._model.paths import url_refusal
from aioresilient._model.record import record

F = TypeVar("F", bound=Callable[..., Any])


@record(kw_only=True)
class Options:
    """The parsed options. A command lacks some of these, which then keep their defaults."""

    words: tuple[str, ...]
    repo_type: str | None
    revision: str | None
    include: tuple[str, ...]
    exclude: tuple[str, ...]
    weights: str | None
    sha256: str | None
    content_disposition: bool
    mirrors: tuple[str, ...]
    manifests: tuple[str, ...]
    checksums: str | None
    token: str | None
    cache_dir: str | None
    timeout: float | None
    headers: dict[str, str]
    input_file: str | None = None
    to: str | None = None
    to_cache: bool = False
    prefer_mirrors: bool = False
    keep_going: bool = False
    hash: bool = False
    connections: int | None = None
    max_rate: float | None = None
    delete: bool = False
    max_bytes: int | None = None
    fresh: bool = False
    force_download: bool = False


def _rate(_context: click.Context, _option: click.Parameter, text: str | None) -> object:
    if text is None:
        return None
    from aioresilient._api.configure import parse_rate

    try:
        return parse_rate(text)
    except ValueError:
        raise click.BadParameter(
            f"{text!r} is not a rate; give bytes a second, such as 50M"
        ) from None


def byte_size(_context: click.Context, _option: click.Parameter, text: str | None) -> object:
    if text is None:
        return None
    from aioresilient._api.configure import parse_size

    try:
        return parse_size(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a size; give bytes, such as 20G") from None


def _headers(_context: click.Context, _option: click.Parameter, lines: tuple[str, ...]) -> object:
    """No message repeats a line, which may hold a secret."""
    if not lines:
        return {}
    from aioresilient._api.configure import checked_headers

    fields = [line.partition(":") for line in lines]
    if not all(colon for _, colon, _ in fields):
        raise click.BadParameter("it has no colon; write 'Name: value'")
    if len({name.strip().lower() for name, _, _ in fields}) < len(fields):
        raise click.BadParameter("one name is given twice; join its values with a comma")
    try:
        return checked_headers({name.strip(): value for name, _, value in fields})
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _not_empty(_context: click.Context, _option: click.Parameter, text: str | None) -> object:
    if text == "":  # Usually a shell variable that was never set.
        raise click.BadParameter("it is empty")
    return text


def _local_path(context: click.Context, option: click.Parameter, text: str | None) -> object:
    if refusal := url_refusal(text or ""):
        raise click.BadParameter(refusal)
    return _not_empty(context, option, text)


def _destination(context: click.Context, option: click.Parameter, text: str | None) -> object:
    if text == "-":
        raise click.BadParameter("standard output cannot take ranges; name a file or a folder")
    return _local_path(context, option, text)


def _complete_paths(_context: click.Context, _option: click.Parameter, prefix: str) -> list[Any]:
    from click.shell_completion import CompletionItem

    return [CompletionItem(prefix, type="file")] if prefix.startswith((".", "/", "~")) else []


def _complete_formats(_context: click.Context, _option: click.Parameter, prefix: str) -> list[str]:
    from aioresilient._model.weights import WEIGHT_FORMATS

    return [name for name in WEIGHT_FORMATS if name.startswith(prefix)]


def _combine(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def cache_dir_option(command: F) -> F:
    return click.option(
        "--cache-dir",
        type=click.Path(file_okay=False, readable=False),
        metavar="DIR",
        callback=_local_path,
        help="The Hugging Face cache, if not the usual one.",
    )(command)


def source_options(command: F) -> F:
    """The options that choose the files, and say how to reach them."""
    options: Callable[[F], F] = _combine(
        click.argument("words", nargs=-1, metavar="SOURCE...", shell_complete=_complete_paths),
        click.option("--revision", metavar="REV", help="A branch, tag or commit.  [default: main]"),
        click.option(
            "--repo-type",
            "--type",
            type=click.Choice(["model", "dataset", "space", "kernel"], case_sensitive=False),
            metavar="TYPE",
            help="model, dataset, space or kernel.",
        ),
        click.option(
            "--include", multiple=True, metavar="GLOB", help="Only files that match. Repeatable."
        ),
        click.option(
            "--exclude", multiple=True, metavar="GLOB", help="No files that match. Repeatable."
        ),
        click.option(
            "--weights",
            metavar="FORMAT",
            shell_complete=_complete_formats,
            help="Weights in one format only: safetensors, pytorch, gguf, onnx...",
        ),
        click.option(
            "--manifest",
            "manifests",
            multiple=True,
            type=click.Path(readable=False),
            metavar="FILE",
            help="Take the files from a manifest, as 'lock' prints. Repeatable.",
        ),
        click.option(
            "--checksums",
            type=click.Path(readable=False),
            metavar="FILE_OR_URL",
            callback=_not_empty,
            help="Take the files under SOURCE from a checksum list.",
        ),
        click.option(
            "--sha256", metavar="HEX", callback=_not_empty, help="The digest of a single file."
        ),
        click.option(
            "--content-disposition", is_flag=True, help="Name a URL's file as its server suggests."
        ),
        click.option(
            "--mirror",
            "mirrors",
            multiple=True,
            metavar="URL",
            shell_complete=_complete_paths,
            help="Another URL or folder with the same files. Repeatable.",
        ),
        click.option(
            "--header",
            "-H",
            "headers",
            multiple=True,
            metavar="'N: V'",
            callback=_headers,
            help="For the source's host alone. Repeatable.",
        ),
        click.option("--token", metavar="TOKEN", help="For the Hub, instead of HF_TOKEN."),
        cache_dir_option,
        click.option(
            "--timeout",
            metavar="DURATION",
            callback=duration,
            help="Give up after this long, such as 90 (seconds) or 5m.",
        ),
    )
    return options(command)


def destination_options(command: F) -> F:
    to = click.option(
        "--to",
        "--local-dir",
        type=click.Path(readable=False),
        metavar="PATH",
        callback=_destination,
        help="Where the files belong.  [default: the cache for the Hub, else here]",
    )
    delete = click.option(
        "--delete", is_flag=True, help="Remove files that another version of SOURCE left."
    )
    to_cache = click.option(
        "--to-cache", is_flag=True, help="Put a lock file into the Hugging Face cache."
    )
    return to(to_cache(delete(command)))


def prefer_mirrors_option(command: F) -> F:
    return click.option(
        "--prefer-mirrors", is_flag=True, help="Ask SOURCE only for what no mirror can give."
    )(command)


def limit_options(command: F) -> F:
    options: Callable[[F], F] = _combine(
        click.option(
            "--connections",
            "--max-workers",
            type=click.IntRange(min=1),
            metavar="N",
            help="The most connections at once.",
        ),
        click.option(
            "--max-rate", metavar="RATE", callback=_rate, help="Bytes a second, such as 50M."
        ),
    )
    return options(command)
