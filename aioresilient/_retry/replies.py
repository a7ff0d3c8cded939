"""The status and headers of the reply behind an error, wherever its client keeps them."""

from typing import Any

TRANSIENT_STATUSES = frozenset({408, 425, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524, 529})
"""520 to 524 are Cloudflare's forms of 502 and 504, and 529 is some APIs' "overloaded"."""


def status_of(error: BaseException) -> int | None:
    try:
        reply = _reply(error)
        if isinstance(reply, dict):
            status = reply.get("ResponseMetadata", {}).get("HTTPStatusCode")  # botocore
        else:
            status = getattr(reply, "status_code", None) or getattr(reply, "status", None)
    except Exception:
        return None  # A property that raises must not take the place of the caller's error.
    return status if isinstance(status, int) and 300 <= status < 600 else None


def headers_of(error: BaseException) -> dict[str, str]:
    """With names in lower case. For gRPC, the trailing metadata."""
    reply = _reply(error)
    if isinstance(reply, dict):
        pairs = reply.get("ResponseMetadata", {}).get("HTTPHeaders", {}).items()
    elif hasattr(reply, "trailing_metadata"):
        pairs = reply.trailing_metadata() or ()
    else:
        headers: Any = getattr(reply, "headers", None)
        # The `items` of websockets raises at a repeated name.
        pairs = getattr(headers, "raw_items", getattr(headers, "items", tuple))()
    return {str(name).lower(): str(value) for name, value in pairs}


def _reply(error: BaseException) -> Any:
    """The errors of aiohttp and urllib stand for the reply; Elasticsearch calls it `meta`."""
    replies = (getattr(error, name, None) for name in ("response", "meta"))
    return next((each for each in replies if each is not None), error)  # requests' can be falsy.
