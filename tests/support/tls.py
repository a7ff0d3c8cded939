"""One throwaway certificate authority for all the loopback servers of this process."""

import functools
import ssl


@functools.cache
def _authority():
    import trustme  # Slow to import, and few tests need it.

    return trustme.CA()


@functools.cache
def server_context():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    _authority().issue_cert("127.0.0.1", "127.0.0.2", "localhost").configure_cert(context)
    return context


def write_ca(path):
    """Write the authority's certificate, for SSL_CERT_FILE and its like, and return the path."""
    _authority().cert_pem.write_to_path(str(path))
    return path
