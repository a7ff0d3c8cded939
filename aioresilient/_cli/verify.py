"""`aioresilient verify`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from aioresilient._cli.help import GroupedCommand
from aioresilient._cli.options import (
    Options,
    destination_options,
    limit_options,
    prefer_mirrors_option,
    source_options,
)
from aioresilient._cli.output import Output, output_options
from aioresilient._model.paths import quoted_list
from aioresilient.errors import IntegrityError

if TYPE_CHECKING:
    from aioresilient._cli.invocation import Invocation
    from aioresilient._store.scan import Inventory

_EXAMPLES = """\b
Examples:
  aioresilient verify org/model                 # in the Hugging Face cache
  aioresilient verify org/model --to ./model --repair
  aioresilient verify --manifest model.lock.json --to ./model
"""


@click.command(
    cls=GroupedCommand,
    epilog=_EXAMPLES,
    short_help="Check downloaded files, and refetch the bad ones.",
)
@destination_options
@source_options
@prefer_mirrors_option
@limit_options
@click.option("--repair", is_flag=True, help="Fetch the bad files again.")
@output_options
def verify(output: Output, /, *, repair: bool, **parsed: Any) -> None:
    """Hash the local copy of SOURCE, and print each file that is wrong, missing or stale.

    Give the options that 'get' was given, so that the same files are meant.
    """
    from aioresilient._cli.inventory import FileTotals, show_files
    from aioresilient._cli.invocation import prepare_download
    from aioresilient._progress.summary import count

    options = Options(**parsed)
    if options.to is None and any(word.startswith((".", "/", "~")) for word in options.words[:1]):
        raise click.UsageError(
            "SOURCE is where the files came from; write 'verify org/name --to FOLDER'"
        )
    invocation = prepare_download(options, output).with_request(distrust=True)
    inventories = [
        replace(
            inventory, missing=tuple(entry for entry in inventory.missing if not entry.optional)
        )
        for inventory in invocation.run(invocation.engine.inventory)
    ]
    show_files(inventories, output, ("missing", "wrong", "stale"))
    good, bad = (
        FileTotals.of(inventories, "present"),
        FileTotals.of(inventories, "missing", "wrong"),
    )
    stale = FileTotals.of(inventories, "stale").files
    if bad.files and not repair:
        unproven = sum(
            entry.digest is None for inventory in inventories for entry in inventory.wrong
        )
        note = f" ({unproven:,} with no digest, and not known to be current)" if unproven else ""
        advice = "add --repair to fetch what is wrong or missing"
        if not any(inventory.present or inventory.wrong for inventory in inventories):
            # A repair would then fill a place that was probably not meant.
            place = "--to or --to-cache" if options.manifests else "--to"
            advice = f"none is in {inventories[0].root}, so give {place} as for 'get', or {advice}"
        raise IntegrityError(
            f"{bad.files:,} of {count(good.files + bad.files, 'file')} failed the check{note}; "
            + advice
            + (", and --delete to remove what is stale" if stale and not options.delete else "")
        )
    if stale and options.delete:
        invocation.with_request(distrust=bool(bad.files)).run(invocation.supervisor.download)
    elif bad.files:
        _repair(invocation.with_request(delete=False), inventories)
    if any(entry.optional for inventory in inventories for entry in inventory.wrong):
        _check_repaired(invocation)
    if stale and not options.delete:
        raise IntegrityError(
            f"another version of the source left {count(stale, 'stale file')}; "
            "add --delete to remove what is stale"
        )
    unhashed = sum(entry.digest is None for inventory in inventories for entry in inventory.present)
    output.summary(
        f"Verified {good}"
        + (f", {unhashed:,} of them without a digest to check" if unhashed else "")
        + (f", and repaired {bad}." if bad.files else ".")
        + (f" Deleted {count(stale, 'stale file')}." if stale else ""),
        files_verified=good.files,
        files_without_digest=unhashed,
        files_repaired=bad.files,
        files_deleted=stale,
    )


def _repair(invocation: "Invocation", inventories: list["Inventory"]) -> None:
    if (
        len(inventories) == 1 and inventories[0].present
    ):  # Do not hash the good files a second time.
        bad = tuple(entry.path for entry in (*inventories[0].missing, *inventories[0].wrong))
        invocation = invocation.with_request(include=bad, exclude=(), weights=None)
    invocation.run(invocation.supervisor.download)


def _check_repaired(invocation: "Invocation") -> None:
    """An optional file that its source has lost fails no download, and so stays as it is."""
    inventories = invocation.run(invocation.engine.inventory)
    if left := [entry.path for each in inventories for entry in each.wrong if entry.optional]:
        raise IntegrityError(
            f"{quoted_list(left)} could not be repaired, since the source no longer has it; "
            "remove it, which its manifest allows"
        )
