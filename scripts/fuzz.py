"""Fuzz the parsers that this project wrote, with atheris. It is not part of CI.

    pip install atheris
    python scripts/fuzz.py http -max_total_time=30     # further arguments go to libFuzzer
    python scripts/fuzz.py http crash-0123abcd         # run one finding again

A parser must return a sound result or raise its own error. Anything else stops the run, and the
input is saved as crash-*. Add it to that parser's tests. Nothing uses the network.
"""

import asyncio
import contextlib
import logging
import socket
import sys
import tempfile
import zlib
from dataclasses import replace
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["aioresilient"]):
    from aioresilient._http.address import parse_address
    from aioresilient._http.native.connection import Connection
    from aioresilient._http.native.stream import SocketStream
    from aioresilient._model.checksums import ChecksumFile
    from aioresilient._model.location import RepoLocation, locked_to, parse_mirror, parse_source
    from aioresilient._model.manifest import Manifest
    from aioresilient._model.paths import check_path
    from aioresilient._model.urls import file_name, origin_of, redact, without_secrets
    from aioresilient._store.journal import checkpoint_line, header_line, parse_journal
    from aioresilient.errors import ManifestError, TransferError

SHA256 = b"ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb"
HUB = "https://hub.example/prefix"
LOOP = asyncio.new_event_loop()


async def read_reply(pieces):
    """The status and body of a reply that arrives in `pieces`, or None if it is refused."""
    ours, theirs = socket.socketpair()
    ours.setblocking(False)
    address = parse_address("http://files.example/a")
    connection = Connection(SocketStream(ours), address.origin)

    async def serve():
        for piece in pieces:
            theirs.sendall(piece)
            for _ in range(3):
                await asyncio.sleep(0)
        theirs.shutdown(socket.SHUT_WR)

    serving = asyncio.create_task(serve())
    try:
        response = await connection.send("GET", address, {}, lambda _: None)
        body, buffer = b"", memoryview(bytearray(64))
        while count := await response.readinto(buffer):
            body += buffer[:count]
        assert response.length in (None, len(body)) or response.status in (204, 304)
        return response.status, body
    except (ConnectionError, TransferError):
        return None
    finally:
        serving.cancel()
        await asyncio.gather(serving, return_exceptions=True)
        connection.stream.close()
        theirs.close()


def http(data):
    """A reply gives the same result however the network cuts it up."""
    cut, reply = int.from_bytes(data[:1]), data[1:]
    whole = LOOP.run_until_complete(read_reply([reply]))
    assert LOOP.run_until_complete(read_reply([reply[:cut], reply[cut:]])) == whole


def checksums(data):
    file = ChecksumFile(data, "the list")
    file.digest_of("a.bin", any_name=len(data) % 2 == 0)
    Manifest(file.entries("https://files.example/v1"))


def manifest(data):
    """What is read can be shown and written, and then reads as the same files."""
    first = Manifest.from_json(data)
    assert repr(first).encode()
    assert first._repr_html_().encode()
    try:
        second = Manifest.from_json(first.to_json().encode())
    except ManifestError as error:
        raise AssertionError("its own output is refused") from error
    for before, after in zip(first.files, second.files, strict=True):
        assert (before.path, before.size, before.digest) == (after.path, after.size, after.digest)
        assert tuple(map(without_secrets, before.urls)) == after.urls


def source(data):
    """No name leaves its folder, and a repository reads back from the text that a lock stores."""
    text = data.decode(errors="surrogateescape")  # As Python decodes the command line.
    for function in (redact, without_secrets, origin_of):
        function(text)
    assert "/" not in file_name(text)
    location = parse_source(text, endpoint=HUB)
    if isinstance(location, RepoLocation):
        assert "/" not in location.folder
        check_path(location.folder)
        pinned = replace(location, revision="0" * 40)
        assert locked_to(str(pinned)) == pinned
    elif text.strip().lower().startswith("http"):
        parse_address(location.url)
    parse_mirror(text)


def journal(data):
    """Lines get a right CRC, or the fuzzer would never get past it."""
    lines = (b"%08x %s" % (zlib.crc32(line), line) for line in data.split(b"\n"))
    parse_journal(data)
    if parsed := parse_journal(b"\n".join(lines)):
        header, checkpoint = parsed
        assert 0 <= checkpoint.total < 1 << 63
        assert all(0 <= start < end < 1 << 63 for start, end in checkpoint.ranges)
        assert checkpoint.size is None or checkpoint.total <= checkpoint.size
        assert parse_journal(header_line(header) + checkpoint_line(checkpoint)) == parsed


SEEDS = {
    http: [
        b"\x30HTTP/1.1 200 OK\r\nContent-Length: 3\r\nETag: a\r\n b\r\n\r\nabc",
        b"\x38HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3;x\r\nabc\r\n0\r\nA: b\r\n\r\n",
        b"\x10HTTP/1.1 100 Continue\r\n\r\nHTTP/1.0 206 \nContent-Range: bytes 0-2/9\n\nabc",
    ],
    checksums: [
        SHA256 + b"  ./a.bin\r\n# note\nSHA256 (d/b) = " + SHA256 + b"\n\\" + SHA256 + b" *c\\nd",
        b"-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n%s\n-----BEGIN PGP SIGNATURE-----"
        % SHA256,
        b"a.bin: 0CC175B9 C0F1B6A8\n 31C399E2 69772661",
    ],
    manifest: [
        b'{"format_version": 1, "name": "n", "source": "hf://o/n@main", "base": ["s3://b/k", "/d"],'
        b' "files": ["a", {"path": "d/\\u00e9", "size": 1, "sha256": "%s"}]}' % SHA256,
        b'{"files": [{"path": "a", "urls": ["https://u:p@h:1/a?x=1#f", "file:///a%20b"],'
        b' "version": "v", "optional": true, "split": false}]}',
    ],
    source: [
        b"datasets/org/name@refs/pr/1/dir/a.txt",
        b"hf://org/name.git@a%2Fb/c",
        b"https://huggingface.co/org/name/resolve/main/a%20b?download=true",
        b"https://hub.example/prefix/org/name/tree/v1",
        b"http://user:password@[::1]:80/a?token=b#c",
        b"hf+https://mirror.example/",
        b"s3://bucket/key",
        b"file://localhost/a%20b",
    ],
    journal: [
        b'{"format":1,"identity":"a","host":"h","pid":1,"kernel":"k","locked":true}\n'
        b'{"size":null,"version":"v","ranges":[[0,1],[5,922337203685477580]],"released":false}\n'
        b'{"size":9,"version":null,"ranges":[[0,9]],"released":true}'
    ],
}

TOKENS = rb"""
    models/ datasets/ .git @ .. // :// %00 %2F %ff ? # [ ] \u0000 \ud800 \u00b2 \n 1e999 -1 null
    99999999999999999999 Content-Length: Transfer-Encoding: chunked identity
""".split()
TOKENS += ["²".encode(), "\u2028".encode(), b"\r\n", b"\xef\xbb\xbf"]
"""What the fuzzer could not find by coverage, which does not see into regular expressions."""


def main():
    targets = {target.__name__: target for target in SEEDS}
    if len(sys.argv) < 2 or sys.argv[1] not in targets:
        sys.exit(f"usage: fuzz.py {'|'.join(targets)} [libFuzzer's arguments]")
    target, arguments = targets[sys.argv[1]], sys.argv[2:]
    logging.disable()

    def run_one(data):
        with contextlib.suppress(TransferError):
            target(data)

    with tempfile.TemporaryDirectory() as corpus, tempfile.NamedTemporaryFile("w") as tokens:
        for number, seed in enumerate(SEEDS[target]):
            Path(corpus, str(number)).write_bytes(seed)
        for token in TOKENS:
            print('"', *(f"\\x{byte:02x}" for byte in token), '"', sep="", file=tokens, flush=True)
        inputs = [corpus] if all(argument.startswith("-") for argument in arguments) else []
        options = ["-timeout=5", f"-dict={tokens.name}", *arguments]
        atheris.Setup([sys.argv[0], *options, *inputs], run_one)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
