"""What a command prints. Standard output has the result alone, or with --json, one event a line."""

import contextlib
import functools
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import click

from aioresilient._cli.given import option_warnings
from aioresilient._model.paths import printable
from aioresilient.errors import DiskError

F = TypeVar("F", bound=Callable[..., Any])


class Output:
    def __init__(self) -> None:
        self.json = False
        self.quiet = False
        self.verbose = False
        self.totals: Callable[[], dict[str, object]] | None = None
        """The fields of a `summary` event that is due however the command ends."""
        self._closing = threading.Lock()
        self._warned: set[str] = set()

    def write(self, data: bytes) -> None:
        try:
            click.echo(data, nl=False)
        except BrokenPipeError:  # As after `| head`.
            raise click.exceptions.Exit(128 + signal.SIGPIPE) from None
        except OSError as error:
            raise DiskError(
                f"cannot write to standard output ({error.strerror}); send it somewhere else"
            ) from None

    def event(self, event: str, **fields: object) -> None:
        import json

        self.write(json.dumps({"event": event, **fields}).encode() + b"\n")

    def result(self, text: str, event: str, **fields: object) -> None:
        """One line of the result, for people or for programs."""
        if self.json:
            self.event(event, **fields)
        else:
            self.write(os.fsencode(printable(text)) + b"\n")

    def path(self, path: os.PathLike[str]) -> None:
        if self.json or sys.stdout is None or sys.stdout.isatty():
            self.result(os.fspath(path), "result", path=os.fspath(path))
        else:  # A script needs the exact bytes.
            self.write(os.fsencode(path) + b"\n")

    def summary(self, text: str, **fields: object) -> None:
        """A closing line on standard error, which is not part of the result."""
        if self.json:
            self.event("summary", **fields)
        elif not self.quiet:
            self.say(text)

    def warn(self, message: str, show: Callable[[str], None] | None = None) -> None:
        """Give a warning once, though several steps may find it. `show` puts it above the bars."""
        if message in self._warned:
            return
        self._warned.add(message)
        if self.json:
            self.event("warning", message=message)
        elif show is not None:
            show(message)
        else:
            self.say(f"warning: {message}")

    def say(self, text: str) -> None:
        with contextlib.suppress(OSError):
            click.echo(printable(text), err=True)

    def close(self, status: int, *, signalled: bool = False) -> None:
        """Print the `summary` that is due, once. After a signal, one always is."""
        if self.json and (self.totals or signalled) and self._closing.acquire(blocking=False):
            with contextlib.suppress(click.exceptions.Exit, DiskError):
                self.event("summary", status=status, **(self.totals() if self.totals else {}))

    def failure(self, kind: str, message: str, status: int) -> int:
        self.say(f"error: {message}")
        self.close(status)
        if self.json:
            with contextlib.suppress(click.exceptions.Exit, DiskError):
                self.event("error", error=kind, message=message, status=status)
        return status


def output_options(command: F, *, events: bool = True) -> F:
    """Add --json, -q and -v, check the options, and pass the `Output` as the first argument.

    A command without `events` prints one JSON document, which they would break.
    """

    def choose(context: click.Context, option: click.Parameter, value: bool | str | None) -> None:
        for mode in ("json", "quiet", "verbose") if events else ("quiet", "verbose"):
            if value == mode or (value is True and option.name == mode):
                setattr(context.obj, mode, True)

    @functools.wraps(command)
    def checked(output: Output, /, **options: Any) -> Any:
        for warning in option_warnings():
            output.warn(warning)
        return command(output, **options)

    # Eager, so that a mistake in another option is reported in the chosen form.
    shared: dict[str, Any] = {"callback": choose, "expose_value": False, "is_eager": True}
    formats = click.Choice(["auto", "human", "agent", "json", "quiet"])
    decorated: Any = click.pass_obj(checked)
    for option in (
        click.option("--format", type=formats, hidden=True, **shared),
        click.option("-q", "--quiet", is_flag=True, help="Show no progress or summary.", **shared),
        click.option("-v", "--verbose", is_flag=True, help="Show each retry.", **shared),
        click.option("--json", is_flag=True, help="Print JSON events, one a line.", **shared),
    ):
        decorated = option(decorated)
    return decorated  # type: ignore[no-any-return]
