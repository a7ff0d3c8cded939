"""The warning that a mirror gave nothing, which a typo or an expired key would otherwise hide."""

import contextlib
from collections.abc import Iterable, Iterator

from aioresilient._model.entry import Entry
from aioresilient._model.events import Event, FilesListed
from aioresilient._model.mirror_names import may_mirror, mirror_name
from aioresilient._model.paths import printable
from aioresilient._model.request import Request
from aioresilient._progress.log import logger
from aioresilient._progress.tracker import ProgressTracker


@contextlib.contextmanager
def warn_of_idle_mirrors(
    request: Request, tracker: ProgressTracker, entries: Iterable[Entry] = ()
) -> Iterator[None]:
    """Around a download. One that has failed, or had nothing to fetch, tells nothing of them.

    `entries` are its files, if no event is going to list them.
    """
    applicable = any(may_mirror(request, entry) for entry in entries)

    def note(event: Event) -> None:
        nonlocal applicable
        if isinstance(event, FilesListed):
            applicable |= any(may_mirror(request, entry) for entry in event.entries)

    if request.all_mirrors:
        tracker.listeners.append(note)
    yield
    if applicable and (shares := tracker.snapshot().bytes_by_source):
        advice = "check that it holds these files"
        if not request.prefer_mirrors:  # Then a small file's source is asked first.
            advice += ", or prefer mirrors so that it is asked first"
        for name in dict.fromkeys(mirror_name(request, each) for each in request.all_mirrors):
            if name not in shares:
                logger.warning("The mirror %s gave nothing; %s", printable(name), advice)
