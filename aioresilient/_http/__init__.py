"""An HTTP/1.1 client for downloads: GET and HEAD, one try each, bodies read into lent buffers.

Each line builds on those above it::

    address  response  status     what is asked, what comes back, and what a status means
    stream  tls  proxies          a socket on the loop, whom to trust, which way to go
    connection  connector  pool   one exchange at a time; opening; keeping
    adapter  decode               httpx2's transports; compression
    session                       credentials and redirects
    locator  reader               a file: where it is served, and where a reply's bytes belong
"""
