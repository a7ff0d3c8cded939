"""One throwaway certificate authority for all the loopback servers of this process."""

import functools
import ssl


@functools.cache
def _authority():
    import trustme  # Slow to import, and few tests need it.

    return trustme.CA()


@functools.cache
def _certificate():
    return _authority().issue_cert("127.0.0.1", "127.0.0.2", "localhost")


@functools.cache
def server_context():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    _certificate().configure_cert(context)
    return context


def write_server_certificate(path):
    """Write the servers' key and certificate as one PEM file."""
    _certificate().private_key_and_cert_chain_pem.write_to_path(str(path))


def write_ca(path):
    """Write the authority's certificate, for SSL_CERT_FILE and its like, and return the path."""
    _authority().cert_pem.write_to_path(str(path))
    return path
