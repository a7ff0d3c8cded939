"""The list of commands, and the exit status of each kind of failure."""

import functools
import importlib

import click

from aioresilient import __version__, errors
from aioresilient._cli import signals
from aioresilient._cli.given import ARGUMENTS
from aioresilient._cli.output import Output
from aioresilient._model.paths import quoted
from aioresilient._model.urls import redact

_COMMANDS = ("get", "put", "lock", "verify", "run", "ls", "clean", "cubins")
"""Each is defined, under its own name, in the module of that name."""
_ALIASES = {"download": "get"}
_SYNONYMS = {
    **dict.fromkeys(("fetch", "prefetch", "pull"), "get"),
    **dict.fromkeys(("cache", "list"), "ls"),
    **dict.fromkeys(("evict", "prune", "rm"), "clean"),
    **dict.fromkeys(("push", "upload"), "put"),
    "exec": "run",
    "pin": "lock",
    "check": "verify",
}
"""What other tools call them. These are only suggested."""
_OPTION_SYNONYMS = {
    **dict.fromkeys(("-d", "-o", "-O", "-P", "--dir", "--out", "--output", "--output-dir"), "--to"),
    **dict.fromkeys(("-j", "-s", "-x", "--max-connection-per-server", "--split"), "--connections"),
    **dict.fromkeys(("--limit-rate", "--max-overall-download-limit"), "--max-rate"),
}
"""The same, for the options of aria2, curl and wget."""
_STATUSES: dict[type[Exception], int] = {
    errors.ManifestError: 2,
    errors.NotFoundError: 3,
    errors.AccessDeniedError: 4,
    errors.IntegrityError: 5,
    errors.DiskError: 6,
    errors.TransferError: 7,
    TimeoutError: 7,
}

_EXAMPLES = """\b
Examples:
  aioresilient get sentence-transformers/all-MiniLM-L6-v2
  aioresilient get org/model --weights safetensors --to ./model
  aioresilient lock org/model > model.lock.json
  aioresilient verify org/model --repair

\b
Tab completion, in ~/.bashrc (for zsh, write zsh_source):
  eval "$(_AIORESILIENT_COMPLETE=bash_source aioresilient)"
"""


class _Commands(click.Group):
    """Imports a command only when it is wanted."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        ctx.meta[ARGUMENTS] = tuple(args[1:])
        known = args[0] in (*_COMMANDS, *_ALIASES) or args[0].startswith("-")
        if not (known or ctx.resilient_parsing) and (meant := _suggestion(args[0])):
            ctx.fail(
                f"No such command {quoted(redact(args[0]))}; did you mean '{meant}'? "
                "See 'aioresilient --help'"
            )
        return super().resolve_command(ctx, args)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = _ALIASES.get(cmd_name, cmd_name)
        if name not in _COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(f"{__package__}.{name}"), name)
        return command


def _suggestion(typed: str) -> str | None:
    import difflib

    if "/" in typed:  # A source, without the command.
        return f"aioresilient get {redact(typed)}"
    names = {name: name for name in _COMMANDS} | _ALIASES | _SYNONYMS
    close = difflib.get_close_matches(typed.lower(), names, n=1)
    return f"aioresilient {names[close[0]]}" if close else None


@click.group(
    cls=_Commands,
    invoke_without_command=True,
    epilog=_EXAMPLES,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="%(prog)s %(version)s")
@click.pass_context
def _app(context: click.Context) -> None:
    """Fast, verified, resumable downloads and uploads of models and data."""
    if context.invoked_subcommand is None:
        click.echo(context.get_help(), err=True)
        context.exit(2)


def run_command(arguments: list[str]) -> int:
    """Run one command line, and return its exit status."""
    output = Output()
    signals.report = functools.partial(output.close, signalled=True)
    try:
        status = _app.main(arguments, "aioresilient", standalone_mode=False, obj=output)
    except click.ClickException as error:
        return output.failure("UsageError", _usage_message(error), 2)
    except tuple(_STATUSES) as error:
        status = next(code for kind, code in _STATUSES.items() if isinstance(error, kind))
        return output.failure(type(error).__name__, str(error), status)
    except SystemExit as finished:  # click exits this way after a tab completion.
        return int(finished.code or 0)
    output.close(int(status or 0))
    return int(status or 0)


def _usage_message(error: click.ClickException) -> str:
    message = error.format_message().removesuffix(".")
    context = error.ctx if isinstance(error, click.UsageError) else None
    if isinstance(error, click.NoSuchOption) and context is not None:
        typed, meant = error.option_name, _OPTION_SYNONYMS.get(error.option_name)
        if any(meant in parameter.opts for parameter in context.command.params):
            return f"No such option {quoted(typed)}; did you mean '{meant}'?"
        if context.parent is None and typed in ("-q", "-v", "--json", "--quiet", "--verbose"):
            return f"{typed} is an option of each command; write it after the command's name"
    if context is None or "; " in message or "?" in message:  # It says what to do already.
        return message
    return f"{message}; see '{context.command_path} --help'"
