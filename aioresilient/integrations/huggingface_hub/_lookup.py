"""What huggingface_hub has learnt of a file, kept for the download that follows in that thread."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple


class Lookup(NamedTuple):
    """What the download is not told: a signed URL names no repository, and has lost the token."""

    repo_id: str
    repo_type: str
    endpoint: str | None
    headers: dict[str, str]
    commit: str
    url: str


last_lookup: ContextVar[Lookup | None] = ContextVar("last_lookup", default=None)


def remembered(look_up: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(**given: Any) -> Any:
        headers = dict(given["headers"])  # It takes the token out of these.
        found = look_up(**given)
        match found:
            case (str(url), _, str(commit), *_):
                repo = given["repo_id"], given["repo_type"], given["endpoint"]
                last_lookup.set(Lookup(*repo, headers, commit, url))
            case _:
                last_lookup.set(None)
        return found

    return wrapper
