"""`aioresilient clean`."""

import os
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

import click

from aioresilient._cli.durations import age
from aioresilient._cli.ls import ago, contents_of, local_folder, revision_fields
from aioresilient._cli.options import byte_size, cache_dir_option
from aioresilient._cli.output import Output, output_options
from aioresilient._model.paths import quoted, url_refusal
from aioresilient._model.urls import BUCKET_SCHEMES, scheme_of
from aioresilient._progress.summary import count, size
from aioresilient.errors import DiskError, ManifestError

if TYPE_CHECKING:
    from aioresilient._store.clean import Cleaned
    from aioresilient._store.eviction_plan import Kept

_EXAMPLES = """\b
Examples:
  aioresilient clean              # the Hugging Face cache
  aioresilient clean ./model      # a folder that was given to --to
  aioresilient clean s3://bucket/run/   # uploads that 'put' abandoned
  aioresilient clean --max-size 500G --keep model.lock.json
  aioresilient clean --older-than 30d --dry-run
"""


def _size_with_unit(context: click.Context, option: click.Parameter, text: str | None) -> object:
    """`500` is more likely meant as gigabytes than as bytes, which would empty the cache."""
    limit = byte_size(context, option, text)
    if text and not text.strip()[-1].isalpha() and float(text):
        raise click.BadParameter(f"{text!r} has no unit; give one, as in 500G, or B for bytes")
    return limit


@click.command(epilog=_EXAMPLES, short_help="Remove partial files, or keep the cache in a size.")
@click.argument("folders", nargs=-1, metavar="[FOLDER]...", type=click.Path())
@click.option(
    "--max-size",
    metavar="SIZE",
    callback=_size_with_unit,
    help="Remove the least recently used revisions, down to this, such as 500G.",
)
@click.option(
    "--older-than",
    metavar="AGE",
    callback=age,
    help="Remove the revisions not used for this long, such as 30d.",
)
@click.option(
    "--keep",
    multiple=True,
    type=click.Path(readable=False),
    metavar="LOCK",
    help="Never remove this lock file's revision. Repeatable.",
)
@click.option("--dry-run", is_flag=True, help="Say what would go, and remove nothing.")
@cache_dir_option
@output_options
def clean(
    output: Output,
    /,
    *,
    folders: tuple[str, ...],
    max_size: int | None,
    older_than: float | None,
    keep: tuple[str, ...],
    dry_run: bool,
    cache_dir: str | None,
) -> None:
    """Remove the partial files that stopped downloads left in the cache, or in each FOLDER.

    Finished files are kept, unless --max-size or --older-than is given. Anything that a running
    download is using is always kept. For an s3:// prefix, abort the multipart uploads that 'put'
    abandoned there, and no others.
    """
    named = [*folders, cache_dir] if cache_dir else folders
    buckets = [folder for folder in folders if scheme_of(folder) in BUCKET_SCHEMES]
    if buckets and (dry_run or keep or (max_size, older_than) != (None, None)):
        raise click.UsageError(
            "--dry-run, --keep, --max-size and --older-than are for folders, and not for a bucket; "
            "clean the bucket without them"
        )
    for folder in named:
        if folder not in buckets and (refusal := url_refusal(folder)):
            raise click.UsageError(refusal)
        if os.path.isfile(folder):  # Such as the second of `--keep *.lock`.
            advice = "write --keep before each lock file" if keep else "name its folder"
            raise click.UsageError(f"{quoted(folder)} is a file; {advice}")
    cleaning = _Cleaning(output, max_size, older_than, _kept(keep, output), dry_run)
    if not named:
        cleaning.run(local_folder(None, output), named=False)
    for folder in named:
        if folder in buckets:
            from aioresilient._cli.put import clean_bucket

            clean_bucket(folder, output)
        else:
            cleaning.run(local_folder(folder, output), named=folder in folders)


def _kept(paths: tuple[str, ...], output: Output) -> "Kept":
    from aioresilient._cli.documents import read_document
    from aioresilient._model.location import locked_to
    from aioresilient._model.manifest import Manifest
    from aioresilient._store.eviction_plan import Kept

    locks = []
    for path in dict.fromkeys(paths):
        try:
            locks.append(Manifest.from_json(read_document("--keep", path)))
        except ManifestError as error:
            raise ManifestError(f"{quoted(path)}: {error}") from None
        if locked_to(locks[-1].source) is None:
            output.warn(f"--keep {quoted(path)} keeps no revision: it names no commit on the Hub")
    return Kept(locks)


@dataclass(frozen=True, slots=True)
class _Cleaning:
    output: Output
    max_size: int | None
    older_than: float | None
    kept: "Kept"
    dry_run: bool

    def run(self, path: str, *, named: bool) -> None:
        from aioresilient._store.clean import Cleaned, clean

        # It may fail in one folder, as another user's. The disk must not fill up for that.
        cleaned, failures, fields = Cleaned(), [], {}
        try:
            cleaned = clean(path, keep=self.kept.digests, dry_run=self.dry_run)
        except OSError as error:
            failures.append(error)
        if self.max_size is not None or self.older_than is not None:
            fields = self._evict(path, cleaned, failures, named)
        if failures:
            raise DiskError(
                f"cannot clean {failures[0].filename or path} ({failures[0].strerror}); "
                "run this as a user who can write there"
            )
        removed = f"{count(fields['revisions'], 'revision')} and " if fields else ""
        removed += count(cleaned.files, "partial file")
        left = f", which leaves {size(fields['size'])}" if fields else ""
        in_use = f"; kept {cleaned.live:,} in use" if cleaned.live else ""
        self._report(
            f"{removed} and {'free' if self.dry_run else 'freed'} {size(cleaned.freed)} "
            f"in {path}{left}{in_use}.",
            "cleaned",
            path=path,
            files=cleaned.files,
            bytes_freed=cleaned.freed,
            files_in_use=cleaned.live,
            **fields,
            **({"dry_run": True} if self.dry_run else {}),
        )

    def _evict(
        self, path: str, cleaned: "Cleaned", failures: list[OSError], named: bool
    ) -> dict[str, int]:
        from aioresilient._store.eviction import evict, predict
        from aioresilient._store.eviction_plan import plan_eviction

        contents = contents_of(path, self.output)
        if named and not contents.repos:
            self.output.warn(f"{path} holds no Hugging Face cache, so no revision is removed")
        used_before = None if self.older_than is None else time.time() - self.older_than
        plan = plan_eviction(contents, self.kept, max_size=self.max_size, used_before=used_before)
        evicted = (predict if self.dry_run else evict)(contents, plan)
        for revision in evicted.revisions:
            fields = revision_fields(contents, revision)
            self._report(
                f"{revision.repo}@{revision.commit[:12]} ({size(fields['size'])}, "
                f"last used {ago(fields['last_used'])})",
                "evicted",
                **fields,
            )
        cleaned.files += evicted.partial_files
        cleaned.freed += evicted.freed
        failures += evicted.failures
        if self.max_size is not None and evicted.size > self.max_size and not failures:
            self.output.warn(
                f"{path} still holds {size(evicted.size)}, which is above --max-size: "
                "the rest is kept or in use"
            )
        return {"revisions": len(evicted.revisions), "size": evicted.size}

    def _report(self, removed: str, event: str, /, **fields: object) -> None:
        if self.output.json or not self.output.quiet:
            verb = "Would remove" if self.dry_run else "Removed"
            self.output.result(f"{verb} {removed}", event, **fields)
