"""A client's options, checked where they are written. No message repeats a secret."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from aioresilient._model import variables
from aioresilient._model.paths import quoted
from aioresilient._model.request import SOURCE_KINDS, SourceKind
from aioresilient._model.settings import DEFAULT_CONNECTIONS, DEFAULT_POLICY, Settings
from aioresilient._model.urls import BUCKET_SCHEMES, HTTP_SCHEMES, origin_of, redact, scheme_of
from aioresilient._retry import Retry, checks

_SIZE = r"(?i)(\d+\.?\d*|\.\d+) ?(?:([kmgt])(i?))?b?"
_HEADER_NAME = r"[!#$%&'*+.^_`|~0-9A-Za-z-]+"
_OWN_HEADERS = (
    "accept-encoding",
    "connection",
    "content-length",
    "if-range",
    "range",
    "transfer-encoding",
)


def make_settings(
    *,
    token: str | bool | None = None,
    endpoint: str | None = None,
    headers: Mapping[str, Mapping[str, str]] | None = None,
    buckets: Mapping[str, Mapping[str, Any]] | None = None,
    connections: int | None = None,
    max_rate: float | str | None = None,
    retry: Retry | None = None,
    transport: Callable[[], Any] | None = None,
) -> Settings:
    if connections is not None:
        checks.check_count("connections", connections)
    if retry is not None:
        checks.check_instance("retry", retry, Retry)
    if transport is not None and (not callable(transport) or checks.is_async(transport)):
        raise TypeError("transport must be a plain function that makes an httpx2 transport.")
    return Settings(
        token=checked_token(token),
        endpoint=None if endpoint is None else _checked_endpoint(endpoint),
        headers=_headers_by_origin(headers or {}),
        buckets=_options_by_bucket(buckets or {}),
        connections=connections or DEFAULT_CONNECTIONS,
        max_rate=default_rate() if max_rate is None else parse_rate(max_rate),
        policy=retry or DEFAULT_POLICY,
        transport=transport,
    )


def default_rate() -> float | None:
    try:
        return parse_rate(text) if (text := variables.max_rate()) else None
    except ValueError:
        raise ValueError("AIORESILIENT_MAX_RATE must be bytes a second, such as 50M.") from None


def parse_rate(rate: float | str) -> float:
    """Bytes a second, from a number or from text such as `50M`, `1.5 GB/s` or `512KiB`."""
    if isinstance(rate, str):
        if (size := _bytes_in(rate.lower().strip().removesuffix("/s"))) is None:
            raise ValueError(f"{quoted(rate)} is not a rate; give bytes a second, such as 50M.")
        rate = size
    checks.check_number("max_rate", rate, least=1)
    return float(rate)


def parse_size(size: float | str) -> int:
    """Bytes, from a number or from text such as `50M`, `1.5 GB` or `512KiB`."""
    if isinstance(size, str):
        if (number := _bytes_in(size)) is None:
            raise ValueError(f"{quoted(size)} is not a size; give bytes, such as 20G.")
        size = number
    checks.check_number("max_bytes", size)
    return round(size)


def _bytes_in(text: str) -> float | None:
    if (match := re.fullmatch(_SIZE, text.strip())) is None:
        return None
    number, prefix, binary = match.groups("")
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    return float(float(number) * (1024 if binary else 1000) ** power)


def checked_kinds(sources: SourceKind | Iterable[SourceKind] | None) -> tuple[SourceKind, ...]:
    if sources is None:
        return SOURCE_KINDS
    kinds = (sources,) if isinstance(sources, str) else tuple(sources)
    if not kinds or not all(kind in SOURCE_KINDS for kind in kinds):
        raise ValueError(f"sources must be one or more of {', '.join(SOURCE_KINDS)}.")
    return kinds


def checked_token(token: object) -> str | bool | None:
    if token is None or isinstance(token, bool):
        return token
    if not isinstance(token, str):
        raise TypeError(f"token must be text, False or None, not {type(token).__name__}.")
    text = token.strip()  # One that was read from a file ends in a line break.
    if not re.fullmatch(r"[!-~]*", text):
        raise ValueError("the token holds a space or a character outside ASCII; copy it again.")
    return text or None


def checked_headers(headers: object) -> dict[str, str]:
    if not isinstance(headers, Mapping):
        raise TypeError("headers must map names to values.")
    for name, value in headers.items():
        if not isinstance(name, str) or not re.fullmatch(_HEADER_NAME, name):
            raise ValueError("a header's name must be one word of ASCII, with no colon or space.")
        if name.lower() in _OWN_HEADERS:
            raise ValueError(f"the header {name} is set by the transfer itself; leave it out.")
        if not isinstance(value, str):
            raise TypeError(f"the header {name} must be text, not {type(value).__name__}.")
        if not re.fullmatch(r"[\t -~]*", value.strip()):
            raise ValueError(f"the header {name} must be one line of printable ASCII.")
    return {name: value.strip() for name, value in headers.items()}


def _checked_endpoint(endpoint: object) -> str:
    text = endpoint.strip() if isinstance(endpoint, str) else ""
    if not re.fullmatch(r"(?i)https?://[^\s/?#]+[^\s?#]*", text):
        raise ValueError("endpoint must be a URL such as https://huggingface.co, with no query.")
    return text.rstrip("/")


def _headers_by_origin(headers: object) -> dict[str, dict[str, str]]:
    example = '{"https://example.com": {"Authorization": ...}}'
    by_origin: dict[str, dict[str, str]] = {}
    for origin, fields in _by_root("headers", headers, HTTP_SCHEMES, example).items():
        by_origin.setdefault(origin_of(origin), {}).update(checked_headers(fields))
    return by_origin


def _options_by_bucket(buckets: object) -> dict[str, dict[str, Any]]:
    return _by_root("buckets", buckets, BUCKET_SCHEMES, '{"s3://name": {"region": ...}}')


def _by_root(
    name: str, value: object, schemes: tuple[str, ...], example: str
) -> dict[str, dict[str, Any]]:
    """A copy of a mapping from `scheme://host` to mappings."""
    if not isinstance(value, Mapping) or not all(
        isinstance(key, str) and scheme_of(key) in schemes and isinstance(inner, Mapping)
        for key, inner in value.items()
    ):
        raise TypeError(f"{name} must say whom they are for, as in {example}.")
    roots = {}
    for key, inner in value.items():
        host = key.partition("://")[2].rstrip("/")
        if not re.fullmatch(r"[^\s/?#@]+", host):
            raise ValueError(
                f"{name} hold for all of a host or bucket, so {quoted(redact(key))} "
                f"must name one and no more, as in {example}."
            )
        roots[f"{scheme_of(key)}://{host}"] = dict(inner)
    return roots
