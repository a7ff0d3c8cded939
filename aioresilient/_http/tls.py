"""Which certificate authorities to trust, and the TLS failures that no retry can fix."""

import glob
import os
import ssl
import sys
from functools import lru_cache

from aioresilient._model.paths import printable, quoted
from aioresilient.errors import AccessDeniedError, TransferError, UnavailableError

_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_DIR")
# For a Python whose OpenSSL was built for another distribution. truststore knows these files too,
# but parses them again for every connection.
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/cert.pem",
    "/etc/ssl/cert.pem",
    "/etc/ssl/ca-bundle.pem",
)
# OpenSSL's reasons, which differ between its versions.
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG")
_NO_AGREEMENT = ("UNSUPPORTED_PROTOCOL", "ALERT_PROTOCOL_VERSION", "ALERT_HANDSHAKE_FAILURE")

Trust = tuple[str, str] | None
"""A setting and the file or folder that it names, or None for the system's authorities."""


class HandshakeError(UnavailableError):
    """The peer does not speak TLS, or not in a form that we share."""


def chosen_trust() -> Trust:
    return next(((name, value) for name in _VARIABLES if (value := os.environ.get(name))), None)


@lru_cache(maxsize=4)
def make_context(trust: Trust) -> ssl.SSLContext:
    """Blocks for tens of milliseconds, while a bundle of authorities is parsed."""
    context: ssl.SSLContext
    if trust is None and _has_keychain():
        import truststore

        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    else:
        # Not `create_default_context`, whose strict mode (Python 3.13) refuses many company CAs.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        if trust is not None:
            _load_chosen(context, *trust)
        elif any(locations := _system_locations()):
            context.load_verify_locations(*locations)
    context.set_alpn_protocols(["http/1.1"])
    return context


def permanent_tls_error(error: BaseException, peer: str) -> TransferError | None:
    """The error to raise for a failed handshake with `peer`, unless another try may work."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return _untrusted(peer, getattr(error, "verify_message", None) or "verification failed")
    reason = (getattr(error, "reason", None) or "") if isinstance(error, ssl.SSLError) else ""
    if reason in _NOT_TLS:
        return not_tls(peer)
    if reason.endswith(_NO_AGREEMENT):
        return HandshakeError(
            f"{peer} refuses the TLS handshake ({reason.lower().replace('_', ' ')}); "
            "check that it offers TLS 1.2 or later, and needs no client certificate"
        )
    return None


def not_tls(peer: str) -> HandshakeError:
    return HandshakeError(f"{peer} answered, but not in TLS; write http://, or check the port")


def _untrusted(peer: str, reason: str) -> AccessDeniedError:
    trust = chosen_trust()
    if trust is None and not _has_keychain() and not any(_system_locations()):
        return AccessDeniedError(
            f"the certificate of {peer} cannot be checked, because this system has no certificate "
            "authorities; install ca-certificates, or set SSL_CERT_FILE to a PEM file"
        )
    advice = f"add it to what {trust[0]} names" if trust else "set SSL_CERT_FILE to its PEM file"
    return AccessDeniedError(
        f"the certificate of {peer} is not trusted ({printable(reason).rstrip('.')}); "
        f"if your network has its own certificate authority, {advice}"
    )


def unreadable_bundle(name: str, path: str) -> AccessDeniedError:
    return AccessDeniedError(
        f"no certificate can be read from {quoted(path)}; point {name} at a PEM file, or unset it"
    )


def _has_keychain() -> bool:
    return sys.platform == "darwin"


def _system_locations() -> tuple[str | None, str | None]:
    """A bundle and a folder of hashed certificates, each if the system has one."""
    paths = ssl.get_default_verify_paths()
    folder = (
        paths.capath if paths.capath and any(glob.iglob("*.0", root_dir=paths.capath)) else None
    )
    bundles = filter(None, [paths.cafile, *(() if folder else _SYSTEM_BUNDLES)])
    return next((path for path in bundles if _has_content(path)), None), folder


def _has_content(path: str) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) > 0


def _load_chosen(context: ssl.SSLContext, name: str, path: str) -> None:
    try:
        if name == "SSL_CERT_DIR" or os.path.isdir(path):
            context.load_verify_locations(capath=path)
        else:
            context.load_verify_locations(cafile=path)
    except OSError:
        raise unreadable_bundle(name, path) from None
