"""A snapshot in words, on one line."""

from dataclasses import replace

from aioresilient._model.paths import printable
from aioresilient._progress.snapshot import Progress

_SOURCES_NAMED = 4


def size(count: float) -> str:
    """In decimal units, as the Hub shows them."""
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.95:
            return f"{count:.{0 if unit == 'B' else 1}f} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def amount(done: int, total: int | None) -> str:
    return size(done) if total is None else f"{size(done)} of {size(total)}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def is_complete(progress: Progress) -> bool:
    return progress.files_done == progress.files_total


def at_rest(progress: Progress) -> Progress:
    """Without what is true only while it moves."""
    return replace(progress, rate=0.0, time_left=None, waiting=None, active=())


def summary(progress: Progress) -> str:
    if (files := progress.files_total) is None:
        parts = ["no files listed yet"]
    else:
        counted = f"{progress.files_done:,} of {count(files, 'file')}"
        parts = [counted, amount(progress.bytes_done, progress.bytes_total)]
    if progress.rate and not is_complete(progress):
        parts.append(f"{size(progress.rate)}/s")
        if progress.time_left is not None:
            parts.append(f"{duration(progress.time_left)} left")
    if progress.retries:
        parts.append(_retries(progress))
    if progress.waiting:
        parts.append(printable(progress.waiting))
    return ", ".join(parts)


def account(progress: Progress) -> str:
    """Where the bytes came from. Empty if there is nothing to tell."""
    parts = [f"fetched {_by_source(progress)}"] if progress.bytes_fetched else []
    if progress.bytes_reused:
        hit = not parts and progress.bytes_reused == progress.bytes_done
        parts.append("all reused" if hit else f"reused {size(progress.bytes_reused)}")
    if progress.retries:
        parts.append(_retries(progress))
    if progress.commit:
        parts.append(f"commit {progress.commit:.12}")
    return "; ".join(parts)


def _by_source(progress: Progress) -> str:
    shares = progress.bytes_by_source
    if len(shares) > _SOURCES_NAMED:
        return f"{size(progress.bytes_fetched)} from {len(shares):,} sources"
    return ", ".join(f"{size(share)} from {printable(name)}" for name, share in shares.items())


def _retries(progress: Progress) -> str:
    return f"{progress.retries:,} {'retry' if progress.retries == 1 else 'retries'}"
