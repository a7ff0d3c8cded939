"""What a status that is not success means, and what to do about it.

A server's message only selects one of ours. It is never repeated, since it may quote a token or a
signature.
"""

import re
from urllib.parse import unquote

from aioresilient._http.proxies import refused_by_proxy
from aioresilient._http.response import Response
from aioresilient._model.failures import MissingRevisionError, TransientError
from aioresilient._model.paths import printable, quoted
from aioresilient._model.refusals import unexplained
from aioresilient._model.urls import redact
from aioresilient._retry.classify import TRANSIENT_STATUSES, asked_wait
from aioresilient.errors import AccessDeniedError, NotFoundError, TransferError, UnavailableError

SUCCESS = (200, 201, 203, 206)
_HUB_URLS = (
    r"(?P<site>.*?)/api/(?:models/|(?=(?:dataset|space|kernel)s/))(?P<repo>.+?)"
    r"/(?:revision|tree)/(?P<revision>[^/]+)(?P<path>)",
    r"(?P<site>[^/]*//[^/]*)/(?P<repo>.+?)/resolve/(?P<revision>[^/]+)/(?P<path>.+)",
)
# For mirrors, which pass the Hub's body on but not its X-Error-Code.
_PHRASES = {
    "invalid credentials in authorization header": "BadToken",
    "access to this resource is disabled": "Disabled",
    "is restricted": "GatedRepo",
    "gated repo": "GatedRepo",
    "invalid rev id": "RevisionNotFound",
    "entry not found": "EntryNotFound",
    "repository not found": "RepoNotFound",
    "invalid username or password": "RepoNotFound",
}
_LOG_IN = "set HF_TOKEN or run `hf auth login`"


def is_transient_status(status: int, also: frozenset[int]) -> bool:
    return status in TRANSIENT_STATUSES or status in also


async def refusal(
    response: Response, url: str, transient: frozenset[int], *, hub: bool = False
) -> Exception:
    """Close `response`, which answered a request for `url`, and return the error to raise."""
    body = await response.discard()
    status, headers, shown_url = response.status, response.headers, redact(url)
    if is_transient_status(status, transient):
        return TransientError(
            f"{shown_url:.200} answered HTTP {status}",
            retry_after=asked_wait(headers),
            pushback=status in (429, 503),
        )
    if status == 407:
        return refused_by_proxy(response.address.origin, status)
    if error := _hub_error(shown_url, _hub_code(response, body, hub=hub), status, hub=hub):
        return error
    answer = f"{shown_url:.200} answered HTTP {status}"
    if status in (401, 403):
        denial = AccessDeniedError(f"{answer}; check the credentials, or ask for a fresh link")
        return unexplained(denial) if status == 403 else denial
    if status in (402, 451):
        reason = "payment is required" if status == 402 else "it is withheld for legal reasons"
        return AccessDeniedError(f"{answer}: {reason}; ask its owner for access")
    if status in (404, 410):
        return NotFoundError(f"{shown_url:.200} does not exist (HTTP {status}); check the URL")
    return unexplained(UnavailableError(f"{answer} instead of the file; check the URL"))


def _hub_code(response: Response, body: bytes, *, hub: bool) -> str:
    headers = response.headers
    message = (unquote(headers.get("x-error-message", "")) or body.decode("latin-1")).lower()
    from_message = next((code for phrase, code in _PHRASES.items() if phrase in message), "")
    if from_message in ("BadToken", "Disabled"):
        return from_message
    # The Hub does not reveal which private repositories exist.
    bare = (
        hub
        and response.status == 401
        and "basic" not in headers.get("www-authenticate", "").lower()
    )
    return headers.get("x-error-code") or from_message or ("RepoNotFound" if bare else "")


def _hub_error(shown_url: str, code: str, status: int, *, hub: bool) -> TransferError | None:
    match = next(filter(None, (re.match(pattern, shown_url) for pattern in _HUB_URLS)), None)
    if match is None:
        return None
    site, repo = match["site"], printable(match["repo"])[:200]
    revision = quoted(unquote(match["revision"]))
    if code == "BadToken":
        return AccessDeniedError(f"{site} refuses the token as invalid; {_LOG_IN} with a valid one")
    if code == "Disabled":
        return AccessDeniedError(f"{repo} has been disabled on {site}; use another repository")
    if code == "GatedRepo":
        return gated(site, repo, anonymous=status == 401)
    if code == "EgressLimitReached" or status == 402:
        return AccessDeniedError(
            f"your download allowance on {site} is spent; wait for it to renew, "
            "or use the token of an account that has some left"
        )
    if code == "RepoNotFound":
        typed = repo.startswith(("datasets/", "spaces/", "kernels/"))
        hint = "" if typed else f" (a dataset is datasets/{repo})"
        return NotFoundError(
            f"{repo} does not exist on {site}, or is private; check the name{hint}, "
            f"or {_LOG_IN} with a token that may read it"
        )
    if code == "RevisionNotFound":
        kind = MissingRevisionError if hub else NotFoundError
        return kind(f"{repo} has no revision {revision}; check the branch, tag or commit")
    if code == "EntryNotFound" and match["path"]:
        path = quoted(unquote(match["path"]))
        return NotFoundError(f"{repo} has no file {path} at revision {revision}; check the path")
    if hub and status in (404, 410):
        return NotFoundError(f"{site} has no {repo} at revision {revision}; check both names")
    if hub and status == 403:
        return AccessDeniedError(f"{site} refuses access to {repo}; check the token's permissions")
    return None


def gated(site: str, repo: str, *, anonymous: bool) -> AccessDeniedError:
    then = f"then {_LOG_IN}" if anonymous else "with the token's account, and wait for approval"
    return AccessDeniedError(f"{repo} is gated; ask for access at {site}/{repo}, {then}")
