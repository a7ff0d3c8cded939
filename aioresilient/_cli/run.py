"""`aioresilient run`."""

import os

import click

from aioresilient._cli import signals
from aioresilient._cli.output import Output
from aioresilient._model.paths import quoted

_EXAMPLES = """\b
Examples:
  aioresilient run -- python serve.py --port 8000
  aioresilient run -- vllm serve org/model
"""
# As `env` and the shells have them.
_CANNOT_EXECUTE = 126
_NOT_FOUND = 127


@click.command(
    epilog=_EXAMPLES,
    short_help="Run a program with faster, checked Hub downloads.",
    options_metavar="--",
    context_settings={"allow_interspersed_args": False},
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@click.pass_obj
def run(output: Output, /, command: tuple[str, ...]) -> int:
    """Run COMMAND so that huggingface_hub downloads through aioresilient.

    That holds in every Python that it starts and that has aioresilient installed. The command
    replaces this process, so the signals and the exit status are its own.
    """
    from aioresilient.integrations.huggingface_hub._startup import pythonpath

    name = quoted(command[0])
    if not command[0]:
        raise click.UsageError("the command is empty; give one, as in: run -- python serve.py")
    _check_variables()
    try:
        with signals.as_inherited():
            os.execvpe(command[0], command, {**os.environ, "PYTHONPATH": pythonpath()})
    except FileNotFoundError:
        return output.failure("UsageError", f"{name} was not found; {_advice(command)}", _NOT_FOUND)
    except OSError as error:
        message = f"{name} cannot be run ({error.strerror}); {_advice(command)}"
        return output.failure("UsageError", message, _CANNOT_EXECUTE)


def _check_variables() -> None:
    if any(name.startswith("AIORESILIENT_") for name in os.environ):  # Else spare the imports.
        from aioresilient._api.defaults import check_variables

        try:
            check_variables()
        except ValueError as error:
            raise click.UsageError(str(error)) from None


def _advice(command: tuple[str, ...]) -> str:
    if " " in command[0]:
        return "give the command and its arguments as separate words, without quotes"
    if "=" in command[0]:
        return "set variables before aioresilient"
    if command[0].endswith(".py"):
        return "put python before it"
    return "check its name, its mode and PATH"
