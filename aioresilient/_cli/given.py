"""The options that were typed, including those that click drops: hidden and repeated ones."""

import copy
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from aioresilient._model.request import SourceLike

ARGUMENTS = "aioresilient.arguments"
"""The key, in the `meta` of click's context, of the arguments after the command's name."""
_NEVER_OVERRIDDEN = ("check", "checksums", "input_file", "sha256", "weights")
"""A second one is meant to add files or checks, so using only the last gives a wrong result."""


def option_warnings(sources: "Sequence[SourceLike]" = (), endpoint: str = "") -> list[str]:
    """A warning for each option of the running command that has no effect, or else a refusal."""
    from aioresilient._model.option_rules import Usage, check_options
    from aioresilient.errors import ManifestError

    context = click.get_current_context()
    options = {p.name: p for p in context.command.params if isinstance(p, click.Option)}

    def spell(name: str) -> str:
        flags = options[name].opts if name in options else [name]
        return next((flag for flag in flags if flag.startswith("--")), flags[0])

    given, warnings = {}, []
    for name, values in _values_by_option(context).items():
        given[name] = values if options[name].multiple else values[-1]
        if not options[name].multiple and len(set(values)) > 1:
            if name in _NEVER_OVERRIDDEN:
                raise click.UsageError(
                    f"{spell(name)} takes one value and is given {len(values)}; "
                    "run the command once for each"
                )
            warnings.append(f"{spell(name)} is given {len(values)} times; the last one is used")
    try:
        return warnings + check_options(
            Usage(context.command.name or "", given, sources, endpoint), spell
        )
    except ManifestError as refusal:
        raise click.UsageError(str(refusal)) from None


@functools.lru_cache(1)  # The options are checked twice: alone, and then with the sources.
def _values_by_option(context: click.Context) -> dict[str, list[Any]]:
    """Parse the arguments again, with every option repeatable."""
    options = [copy.copy(p) for p in context.command.params if isinstance(p, click.Option)]
    for option in options:
        option.multiple, option.count = True, False
    parser = click.Command(None, params=list(options), add_help_option=False).make_parser(context)
    return parser.parse_args(list(context.meta[ARGUMENTS]))[0]
