"""Setting obstore up for one bucket, and telling what its errors mean."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from aioresilient._model.failures import SourceChangedError, TransientError
from aioresilient._model.paths import printable
from aioresilient._retry.classify import TRANSIENT_STATUSES
from aioresilient._sources.obstore_loader import load_obstore
from aioresilient.errors import (
    AccessDeniedError,
    ManifestError,
    NotFoundError,
    TransferError,
    UnavailableError,
)

# The engine owns retries and time limits. obstore's default of 30 s covers a whole body.
_NO_RETRIES = {"max_retries": 0}
_NO_TIMEOUT = {"timeout": "3650d"}
_AWS_CREDENTIAL_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SKIP_SIGNATURE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
)
_METADATA_SERVICE = r"/latest/(?:api/token|meta-data)|/computeMetadata/|/metadata/identity/"
_CREDENTIAL_CODES = ("ExpiredToken", "InvalidToken", "InvalidAccessKeyId")


class PastTheEnd(TransientError):
    """A range starts at or after the end of the object."""


def make_store(bucket: str, config: Mapping[str, Any]) -> Any:
    """An obstore store for `scheme://name`. `config` overrides the environment. It blocks."""
    obstore = load_obstore()
    options = {**config.get("config", {}), **config}
    options.pop("config", None)
    client = {**_NO_TIMEOUT, "allow_http": _has_plain_endpoint(options)}
    options["client_options"] = {**client, **options.get("client_options", {})}
    options.setdefault("retry_config", _NO_RETRIES)
    try:
        if bucket.startswith("s3:"):
            _complete_s3_options(options)
            # Not `from_url`, which refuses the option that overrides AWS_ENDPOINT_URL_S3.
            return obstore.store.S3Store(bucket.removeprefix("s3://"), **options)
        return obstore.store.from_url(bucket, **options)
    except Exception as error:
        raise ManifestError(
            f"{bucket} cannot be set up ({_summary(error)}); check its options and environment"
        ) from None


def _has_plain_endpoint(options: Mapping[str, Any]) -> bool:
    names = [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]
    settings = {**{name: os.environ[name] for name in names}, **options}
    return any(
        re.search("endpoint|base_url", name.lower()) and str(value).lower().startswith("http://")
        for name, value in settings.items()
    )


def _complete_s3_options(options: dict[str, Any]) -> None:
    """obstore merges options into the environment, which may describe another account."""
    plain = {name.lower().removeprefix("aws_"): value for name, value in options.items()}
    endpoint = plain.get("endpoint") or plain.get("endpoint_url")
    if endpoint and "AWS_ENDPOINT_URL_S3" in os.environ:
        options.setdefault("aws_endpoint_url_s3", endpoint)
    if "credential_provider" in plain or plain.get("skip_signature"):
        return
    if "access_key_id" in plain and "secret_access_key" in plain:
        keys = {name: plain[name] for name in ("access_key_id", "secret_access_key")}
        token = plain.get("session_token") or plain.get("token")
        options["credential_provider"] = lambda: {**keys, "token": token, "expires_at": None}
    elif _uses_aws_profile():
        with contextlib.suppress(ImportError):
            from obstore.auth.boto3 import Boto3CredentialProvider

            options["credential_provider"] = Boto3CredentialProvider()


def _uses_aws_profile() -> bool:
    """obstore does not read the files of `aws configure` and `aws sso login`, but boto3 does."""
    if any(os.environ.get(name) for name in _AWS_CREDENTIAL_VARIABLES):
        return False
    file = os.environ.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")
    return bool(os.environ.get("AWS_PROFILE")) or os.path.exists(os.path.expanduser(file))


@contextlib.contextmanager
def translated(name: str) -> Iterator[None]:
    """Turn obstore's errors into ours. Theirs are not chained: they hold signed URLs."""
    try:
        yield
    except (TransferError, TransientError, SourceChangedError):
        raise
    except Exception as error:
        raise _meaning(error, name) from None


def _meaning(error: Exception, name: str) -> Exception:
    """Most failures are one class, `GenericError`, so only their text tells them apart."""
    text, kind = str(error), type(error).__name__
    found = re.search(r"non-2xx status code: ([0-9]{3})", text)
    status = int(found[1]) if found else None
    found = re.search(r"<Code>(\w{1,60})</Code>", text)
    code = found[1] if found else ""
    answer = f"{status} {code}".strip() if status else _summary(error)
    if status in TRANSIENT_STATUSES or code in ("RequestTimeout", "SlowDown"):
        return TransientError(f"{name} answered {answer}", pushback=status in (429, 503))
    if re.search(_METADATA_SERVICE, text):
        return AccessDeniedError(
            f"no credentials were found for {name}; set them in the environment, "
            "or for a public bucket set AWS_SKIP_SIGNATURE=true or its store's equivalent"
        )
    if status == 412 or kind == "PreconditionError":
        return SourceChangedError(f"{name} has changed since it was listed or first read")
    if status == 416:
        return PastTheEnd(f"{name} is shorter than the range that was asked for")
    if status == 404 or isinstance(error, FileNotFoundError):
        return NotFoundError(f"{name} does not exist; check the bucket and the key")
    if "redirect without LOCATION" in text or code == "AuthorizationHeaderMalformed":
        return AccessDeniedError(f"{name} is in another region; set AWS_REGION to the bucket's")
    if status in (401, 403) or code in _CREDENTIAL_CODES or kind == "UnauthenticatedError":
        return AccessDeniedError(f"{name} refused access ({answer}); check the credentials")
    if "InvalidCertificate" in text:
        return AccessDeniedError(
            f"the certificate of the server of {name} is not trusted; set SSL_CERT_FILE to its CA"
        )
    if kind in ("InvalidPathError", "ValueError"):
        return ManifestError(f"{name} has a key that is not a safe path ({answer}); rename it")
    if status is not None:
        return UnavailableError(f"{name} answered {answer}; check the bucket and its endpoint")
    return TransientError(f"{name} could not be read ({answer})")


def _summary(error: Exception) -> str:
    """The first line of an error, without the credentials that its URLs may hold."""
    line = re.sub(r"(?<=://)[^/\s]*@|\?\S*", "", str(error).partition("\n")[0])
    return printable(line[:300]) or type(error).__name__
