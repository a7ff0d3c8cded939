"""The default transport: HTTP/1.1 on non-blocking sockets, direct or through an HTTP proxy.

A module imports only from the lines below its own::

    transport     sends a request on a pooled connection
    pool          idle connections, and those opened in advance
    connector     DNS, TCP, the proxy's tunnel and TLS
    connection    one request and its response at a time
    parser        a response's head and chunks
    stream        a socket on the event loop
"""
