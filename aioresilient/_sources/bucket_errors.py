"""What obstore's errors mean. Most are one class, `GenericError`, so their text has to tell."""

import contextlib
import re
from collections.abc import Iterator

from aioresilient._http.tls import not_tls
from aioresilient._model.failures import SourceChangedError, TransientError
from aioresilient._model.paths import printable
from aioresilient._model.urls import scheme_of
from aioresilient._retry.classify import TRANSIENT_STATUSES
from aioresilient.errors import (
    AccessDeniedError,
    ManifestError,
    NotFoundError,
    TransferError,
    UnavailableError,
)

_METADATA_SERVICE = r"/latest/(?:api/token|meta-data)|/computeMetadata/|/metadata/identity/"
_FROM_PROVIDER = r"credential provider: (TransientError|AccessDeniedError): (.*)"
_CREDENTIAL_CODES = ("ExpiredToken", "InvalidToken", "InvalidAccessKeyId")
_REGION_CODES = ("AuthorizationHeaderMalformed", "IllegalLocationConstraintException")
_VARIABLES = {
    "s3": "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_SKIP_SIGNATURE=true",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS or GOOGLE_BEARER_TOKEN, or GOOGLE_SKIP_SIGNATURE=true",
    "az": "AZURE_STORAGE_ACCOUNT_KEY, AZURE_STORAGE_SAS_TOKEN or AZURE_USE_AZURE_CLI=true, "
    "or AZURE_SKIP_SIGNATURE=true",
}
_NETWORK_FAILURES = {
    "dns error": "the host's name was not found",
    "IncompleteMessage": "the connection was closed without a reply",
    "UnexpectedEof": "the connection was closed early",
    "TimedOut": "the connection timed out",
}


class RangeNotSatisfiable(TransientError):
    """A range starts at or after the end of the object."""


class WrongRegion(AccessDeniedError):
    """The bucket may be in another region than the request was signed for."""


class UnsupportedKey(ManifestError):
    """obstore cannot represent a key, such as one with `//`."""


@contextlib.contextmanager
def translated(name: str) -> Iterator[None]:
    """Turn obstore's errors into ours. Theirs are not chained: they hold signed URLs."""
    try:
        yield
    except (TransferError, TransientError, SourceChangedError):
        raise
    except Exception as error:
        raise _translate(error, name) from None


def error_for_status(name: str, status: int, code: str) -> Exception:
    """`code` is the `<Code>` of the reply's body, if it has one."""
    answer = f"{status} {code}".strip()
    if status in TRANSIENT_STATUSES or code in ("RequestTimeout", "SlowDown"):
        return TransientError(f"{name} answered {answer}", pushback=status in (429, 503))
    if status == 412:
        return SourceChangedError(f"{name} has changed since it was listed or first read")
    if status == 416:
        return RangeNotSatisfiable(f"{name} is shorter than the range that was asked for")
    if status == 404:
        return NotFoundError(f"{name} does not exist; check the bucket and the key")
    if status == 301 or code in _REGION_CODES:
        return WrongRegion(f"{name} is in another region; set AWS_REGION to the bucket's")
    if answer == "400" and scheme_of(name) == "s3":  # The reply to a HEAD has no body to say why.
        return WrongRegion(f"{name} answered 400; check the credentials and AWS_REGION")
    if status in (401, 403) or code in _CREDENTIAL_CODES:
        return AccessDeniedError(f"{name} refused access ({answer}); check the credentials")
    return UnavailableError(f"{name} answered {answer}; check the bucket and its endpoint")


def summary(error: Exception) -> str:
    """The first line of an error, without the credentials that its URLs may hold."""
    line = str(error).partition("\n")[0]
    line = re.sub(r"(?<=://)[^/\s]*@|\?\S*|^Generic \w+ error: ", "", line)
    return printable(line[:300]) or type(error).__name__


def _translate(error: Exception, name: str) -> Exception:
    text, kind = str(error), type(error).__name__
    if ours := re.search(_FROM_PROVIDER, text):
        error_class = TransientError if ours[1] == "TransientError" else AccessDeniedError
        return error_class(f"{name}: {ours[2]}")
    found = re.search(r"non-2xx status code: ([0-9]{3})", text)
    status = int(found[1]) if found else _implied_status(error)
    if re.search(_METADATA_SERVICE, text) and status not in TRANSIENT_STATUSES:
        advice = f"set {_VARIABLES[scheme_of(name)]} if it is public"
        return AccessDeniedError(f"no credentials were found for {name}; {advice}")
    if status is not None:
        found = re.search(r"<Code>(\w{1,60})</Code>", text)
        return error_for_status(name, status, found[1] if found else "")
    if kind == "UnauthenticatedError":
        return AccessDeniedError(f"{name} refused access ({summary(error)}); check the credentials")
    if kind in ("InvalidPathError", "ValueError"):
        return UnsupportedKey(
            f"{name} has a key that is not a safe path ({summary(error)}); rename it"
        )
    if kind == "RustPanic":  # Its answer to a header or a URL that it cannot build.
        return ManifestError(
            f"no request for {name} could be made; check the credentials and the endpoint for a "
            "line break, a space or a missing https://"
        )
    if "MissingContentLength" in text:
        return UnavailableError(
            f"{name} is served without a length, as Google Cloud Storage serves an object with "
            "Content-Encoding: gzip; store it without that encoding, or fetch its https:// URL"
        )
    return _connection_error(error, name)


def _implied_status(error: Exception) -> int | None:
    if isinstance(error, FileNotFoundError):
        return 404
    if type(error).__name__ == "PreconditionError":
        return 412
    return 301 if "redirect without LOCATION" in str(error) else None


def _connection_error(error: Exception, name: str) -> Exception:
    text = str(error)
    found = re.search(r"(https?://)(?:[^/\s]*@)?([^/\s?]+)", text)
    server = found[1] + found[2] if found else f"the server of {name}"
    if "InvalidCertificate" in text:
        variable = "AWS_CA_BUNDLE" if scheme_of(name) == "s3" else "SSL_CERT_FILE"
        return AccessDeniedError(
            f"the certificate of {server} is not trusted; if your network has its own certificate "
            f"authority, set {variable} to its PEM file, and else install ca-certificates"
        )
    if "InvalidContentType" in text:  # rustls's word for bytes that are not TLS.
        return not_tls(server)
    known = [words for marker, words in _NETWORK_FAILURES.items() if marker in text]
    if reasons := known or re.findall(r'message: "([^"]+)"', text):  # The second is the system's.
        return TransientError(f"{name}: {reasons[0].lower()} at {server}")
    return TransientError(f"{name} could not be read ({summary(error)})")
