"""Where files are read from: `http(s)` URLs, bucket URLs and local paths. Each is a `url` here.

Only `http(s)` URLs are percent-escaped and have a query. What follows a bucket's name is the
object's key as it stands, `?`, `#` and `%` included, as in the vendors' own tools.
"""

import re
from functools import lru_cache
from urllib.parse import quote, unquote, urlsplit

from aioresilient._model.paths import path_fault, printable
from aioresilient.errors import ManifestError

HTTP_SCHEMES = ("http", "https")
BUCKET_SCHEMES = ("s3", "gs", "az")

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_URL = re.compile(r"([^:]*)://(?:([^/?#]*)@)?([^/?#]*)([^?#]*)(?:\?([^#]*))?", re.DOTALL)
_HOST = re.compile(
    # The vowel signs of Thai and of India's scripts are no letters to `\w`.
    r"(?:\[[0-9A-Fa-f:.]+(?:%[\w.%-]+)?\]|[\w.~%\u0900-\u0eff-]+)(?::([0-9]{0,5}))?"
)
_BUCKET = re.compile(r"[A-Za-z0-9$][A-Za-z0-9._-]*")
_PLAIN_PATH = re.compile(r"[A-Za-z0-9_.~/-]*")
_DEFAULT_PORTS = {"http": 80, "https": 443}
_SECRET_PARAMETER = (
    r"(?i)token|secret|passw|credential|signature|hmac|jwt|auth(?!or(?:s|$))|(?:api|access)[-_]?key"
    r"|(?:^|[-_])(?:sig|sign|key|pwd|pass|sas|code|ticket|session)(?:$|[-_])"
)
_CREDENTIAL = (
    r"(?i)x-(?:amz|goog|oss|tos)-.*|sig|sign|signature|hmac|__token__|hdnts|password|passwd|pwd"
    r"|(?:access|auth|private|security)[-_]?token|(?:api|access|auth)[-_]?key"
)
"""Parameters that only grant access. A plain `token`, `key` or `code` may well name a file."""
_TERMS_OF_SIGNATURE = (
    r"(?i)expires?|exp|policy|key-pair-id|keyname|\w*access(?:key)?id|jwt|x-id|response-.*"
    r"|s[eiprstv]|s[ip][pr]|srt|sdd|ses|sk[a-z]{1,4}|s[auc]o?id|rsc[cdelt]"  # Azure's
)
"""Parameters that come with a signature, and may change with it."""


def scheme_of(url: str) -> str:
    """The lower-case scheme of a URL, or "" for a local path."""
    match = _SCHEME.match(url)
    return match[1].lower() if match else ""


def is_local(url: str) -> bool:
    return _SCHEME.match(url) is None


@lru_cache(maxsize=64)  # A request asks several things of its URL in a row.
def _split(url: str) -> tuple[str, str, str, str]:
    """Scheme, host with port, path and query. Unlike `urlsplit`, it takes any text."""
    match = _URL.match(url)
    if match is None:
        return "", "", url, ""
    scheme, _, host, path, query = match.groups("")
    if scheme.lower() in BUCKET_SCHEMES:
        return scheme, host, url[match.start(4) :], ""
    return scheme, host, path, query


def redact(url: str) -> str:
    """A URL for a message: without user, password, query and fragment."""
    if is_local(url):
        return url
    scheme, host, path, _ = _split(url)
    if not _HOST.fullmatch(host) and "@" in url:  # A password with an unescaped `/`, `?` or `#`.
        scheme, host, path, _ = _split(f"{scheme}://{url.rpartition('@')[2]}")
    return printable(f"{scheme}://{host}{path}")


def without_secrets(url: str) -> str:
    """A URL that is safe to store: an ordinary query stays, and one that grants access goes."""
    if is_local(url) or not ("?" in url or "@" in url or "#" in url):
        return url
    scheme, host, path, query = _split(url)
    if not query or any(re.search(_SECRET_PARAMETER, name) for name, _ in _parameters(query)):
        return f"{scheme}://{host}{path}"
    return f"{scheme}://{host}{path}?{query}"


def without_signature(url: str) -> str:
    """What tells a file from others, however its URL is signed. It may hold secrets: hash it."""
    bare = without_secrets(url)
    if "?" in bare or "?" not in url:
        return bare
    parameters = _parameters(_split(url)[3])
    kept = [(name, pair) for name, pair in parameters if not re.fullmatch(_CREDENTIAL, name)]
    if len(kept) < len(parameters):
        kept = [(name, pair) for name, pair in kept if not re.fullmatch(_TERMS_OF_SIGNATURE, name)]
    return f"{bare}?{'&'.join(pair for _, pair in kept)}" if kept else bare


def _parameters(query: str) -> list[tuple[str, str]]:
    """Each one's name, and its whole text."""
    return [(unquote(pair.partition("=")[0]), pair) for pair in re.split("[&;]", query) if pair]


@lru_cache(maxsize=64)
def origin_of(url: str) -> str:
    """`scheme://host[:port]` in lower case, without a default port."""
    scheme, host, _, _ = _split(url)
    scheme, host = scheme.lower(), host.lower()
    name, colon, port = host.rpartition(":")
    if colon and (not port or port.lstrip("0") == str(_DEFAULT_PORTS.get(scheme))):
        host = name
    return f"{scheme}://{host}"


def join(base: str, path: str) -> str:
    """The URL of the file `path` under a URL, bucket prefix or folder."""
    if not base:
        return path
    if scheme_of(base) not in HTTP_SCHEMES:
        return f"{base.rstrip('/')}/{path}"
    folder, mark, query = base.partition("#")[0].partition("?")
    escaped = path if _PLAIN_PATH.fullmatch(path) else quote(path, errors="surrogatepass")
    return f"{folder.rstrip('/')}/{escaped}{mark}{query}"


def file_name(url: str) -> str:
    """The last part of a URL as the name of a file or folder, or else its host's name."""
    scheme, host, path, _ = ("", "", url, "") if is_local(url) else _split(url)
    if scheme.lower() in HTTP_SCHEMES:
        path = unquote(path)
    for name in (path.rstrip("/").rpartition("/")[2], host.partition(":")[0]):
        if not path_fault(name):
            return name
    return "download"


def check_url(url: str) -> None:
    """Refuse a URL or path that no source could read."""
    if not url or "\0" in url:
        raise ManifestError("a URL or path is empty or holds a NUL character")
    scheme = scheme_of(url)
    if scheme in HTTP_SCHEMES:
        host = _HOST.fullmatch(_split(url)[1])
        if host is None or int(host[1] or 0) > 65535 or not _has_valid_brackets(host[0]):
            raise ManifestError(f"{redact(url):.200} has no valid host and port; check the URL")
        if not url.isprintable() and re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", url):
            raise ManifestError(f"{redact(url):.200} holds a control character; escape it")
    elif scheme in BUCKET_SCHEMES:
        if not _BUCKET.fullmatch(url[len(scheme) + 3 :].partition("/")[0]):
            raise ManifestError(
                f"{redact(url):.200} names no valid bucket; write {scheme}://bucket/key"
            )
    elif scheme:
        raise ManifestError(
            f"{redact(url):.200} cannot be read; "
            "use an http://, https://, s3://, gs:// or az:// URL, or a local path"
        )


def _has_valid_brackets(host: str) -> bool:
    try:
        return not host.startswith("[") or bool(urlsplit(f"//{host}").hostname)
    except ValueError:
        return False
