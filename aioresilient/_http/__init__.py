"""An HTTP/1.1 client for downloads: GET and HEAD, one try each, read into the caller's buffer.

A module imports only from the lines below its own::

    client                     follows redirects, and chooses the transport
    auth  cookies  headers     what a request carries
    decode  status             compression; the error that a status stands for
    native  httpx_transport    the two transports: our own, and an adapter for httpx2's
    transport                  the protocol that they share
    proxies  response  tls     proxy variables; a response and its body; trusted authorities
    address                    a parsed URL
"""
