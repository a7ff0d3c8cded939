"""`aioresilient clean`."""

import os

import click

from aioresilient._cli.options import cache_dir_option
from aioresilient._cli.output import Output, output_options
from aioresilient._model.paths import url_refusal
from aioresilient._model.urls import BUCKET_SCHEMES, scheme_of
from aioresilient.errors import DiskError

_EXAMPLES = """\b
Examples:
  aioresilient clean              # the Hugging Face cache
  aioresilient clean ./model      # a folder that was given to --to
  aioresilient clean s3://bucket/run/   # uploads that 'put' abandoned
"""


@click.command(epilog=_EXAMPLES, short_help="Remove abandoned partial files.")
@click.argument("folders", nargs=-1, metavar="[FOLDER]...", type=click.Path(file_okay=False))
@cache_dir_option
@output_options
def clean(output: Output, /, *, folders: tuple[str, ...], cache_dir: str | None) -> None:
    """Remove the partial files that stopped downloads left in the cache, or in each FOLDER.

    Finished files are kept, and so is anything that a running download is using. For an
    s3:// prefix, abort the multipart uploads that 'put' abandoned there, and no others.
    """
    from aioresilient._progress.summary import count, size
    from aioresilient._sources import hub_env
    from aioresilient._store.clean import clean as clean_folder

    named = [*folders, cache_dir] if cache_dir else folders
    for folder in named or [hub_env.cache_dir()]:
        if folder != cache_dir and scheme_of(folder) in BUCKET_SCHEMES:
            from aioresilient._cli.put import clean_bucket

            clean_bucket(folder, output)
            continue
        if refusal := url_refusal(folder):
            raise click.UsageError(refusal)
        path = os.path.abspath(os.path.expanduser(folder))
        if named and not os.path.exists(path):
            output.warn(f"{path} does not exist; check the name")
        try:
            cleaned = clean_folder(path)
        except OSError as error:
            raise DiskError(
                f"cannot clean {error.filename or path} ({error.strerror}); "
                "run this as a user who can write there"
            ) from None
        if output.quiet and not output.json:
            continue
        kept = f"; kept {cleaned.live:,} in use" if cleaned.live else ""
        output.result(
            f"Removed {count(cleaned.files, 'partial file')} and freed {size(cleaned.freed)} "
            f"in {path}{kept}.",
            "cleaned",
            path=path,
            files=cleaned.files,
            bytes_freed=cleaned.freed,
            files_in_use=cleaned.live,
        )
