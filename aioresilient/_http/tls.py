"""Which certificate authorities to trust."""

import os
import ssl
from functools import lru_cache

from aioresilient._model.paths import printable, quoted
from aioresilient.errors import AccessDeniedError

_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_DIR")

Trust = tuple[str, str] | None
"""A variable and its value, or None for the system's authorities."""


def chosen_trust() -> Trust:
    return next(((name, value) for name in _VARIABLES if (value := os.environ.get(name))), None)


@lru_cache(maxsize=4)
def make_context(trust: Trust) -> ssl.SSLContext:
    """Blocks for tens of milliseconds, while a bundle of authorities is parsed."""
    # Not `create_default_context`, whose strict mode (Python 3.13) refuses many company CAs.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.set_alpn_protocols(["http/1.1"])
    if trust is None:
        context.load_default_certs()
        return context
    name, path = trust
    try:
        if name == "SSL_CERT_DIR" or os.path.isdir(path):
            context.load_verify_locations(capath=path)
        else:
            context.load_verify_locations(cafile=path)
    except OSError:
        raise AccessDeniedError(
            f"no certificate can be read from {quoted(path)}; "
            f"point {name} at a PEM file, or unset it"
        ) from None
    return context


def untrusted(origin: str, error: ssl.SSLCertVerificationError) -> AccessDeniedError:
    reason = printable(getattr(error, "verify_message", None) or "verification failed").rstrip(".")
    trust = chosen_trust()
    advice = f"add it to what {trust[0]} names" if trust else "set SSL_CERT_FILE to its PEM file"
    return AccessDeniedError(
        f"the certificate of {origin} is not trusted ({reason}); "
        f"if your network has its own certificate authority, {advice}"
    )
