"""Our hidden folder in a destination, which may be inside the user's git repository."""

import contextlib
import os

from aioresilient._store.files import NEW_FILE, names_in, open_in_folder, remove

GITIGNORE = ".gitignore"


def hide_from_git(state: str) -> None:
    with contextlib.suppress(OSError):
        descriptor = open_in_folder(f"{state}/{GITIGNORE}", NEW_FILE)
        try:
            os.write(descriptor, b"*\n")
        finally:
            os.close(descriptor)


def remove_if_unused(state: str) -> bool:
    """Remove the folder if it holds no state. False if it is still there."""
    try:
        if names_in(state) == [GITIGNORE]:
            remove(f"{state}/{GITIGNORE}")
        os.rmdir(state)
    except OSError:
        return not os.path.isdir(state)
    return True


def remove_or_hide(state: str) -> None:
    if not remove_if_unused(state):
        hide_from_git(state)
        remove_if_unused(state)  # Its last other user may have left meanwhile.
