"""Compression that was not asked for, undone a buffer at a time."""

import asyncio
import importlib
import zlib
from collections.abc import Callable
from typing import Any, Protocol

from aioresilient._http.response import Response, transient_error
from aioresilient._model.urls import redact
from aioresilient.errors import UnavailableError

# Anything else, such as "utf-8" or "aws-chunked", is a label that somebody stored with the file.
_COMPRESSIONS = ("gzip", "deflate", "br", "zstd", "compress")
_INPUT_BYTES = 64 << 10


class Decoder(Protocol):
    """The shape of the standard library's newer decompressors."""

    eof: bool
    needs_input: bool
    unused_data: bytes

    def decompress(self, data: bytes, max_length: int) -> bytes: ...


def encoding_of(response: Response) -> str:
    """The compressions that the body has been through, or ""."""
    if not (header := response.headers.get("content-encoding")):
        return ""
    names = (name.strip().removeprefix("x-") for name in header.lower().split(","))
    return ", ".join(name for name in names if name in _COMPRESSIONS)


class Decoded:
    """The body of `response`, of which `start` has been read already, decompressed."""

    def __init__(self, response: Response, start: bytes = b"") -> None:
        self._response = response
        self._new_decoder = _decoder_factory(response)
        self._decoder: Decoder | None = None
        self._input = start
        self._output = memoryview(b"")
        self._scratch = memoryview(bytearray(_INPUT_BYTES))

    async def readinto(self, buffer: memoryview) -> int:
        while not self._output:
            await asyncio.sleep(0)  # A small input can expand for a long time.
            needs_input = self._decoder is None or self._decoder.needs_input
            if needs_input and not self._input and not await self._read():
                return 0
            self._output = memoryview(self._decode(len(buffer)))
        count = min(len(buffer), len(self._output))
        buffer[:count] = self._output[:count]
        self._output = self._output[count:]
        return count

    def close(self) -> None:
        self._response.close()

    async def _read(self) -> bool:
        count = await self._response.readinto(self._scratch)
        if not count and self._decoder is not None:
            raise transient_error(self._response.address, "the compressed reply was cut short")
        self._input = bytes(self._scratch[:count])
        return count > 0

    def _decode(self, limit: int) -> bytes:
        decoder = self._decoder = self._decoder or self._new_decoder()
        data, self._input = self._input, b""
        try:
            output = decoder.decompress(data, limit)
        except Exception:  # Each library has its own class.
            raise transient_error(
                self._response.address, "the compressed reply is damaged"
            ) from None
        if decoder.eof:  # Another member may follow.
            self._decoder, self._input = None, decoder.unused_data
        return output


class _Zlib:
    """gzip, and "deflate" with or without the zlib header that it ought to have."""

    def __init__(self, *, gzip: bool) -> None:
        self._inflater = zlib.decompressobj(zlib.MAX_WBITS | 16) if gzip else None
        self.eof, self.needs_input, self.unused_data = False, True, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        if self._inflater is None:
            has_header = data[0] & 0x0F == zlib.DEFLATED
            self._inflater = zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
        output = self._inflater.decompress(self._inflater.unconsumed_tail + data, max_length)
        self.eof, self.unused_data = self._inflater.eof, self._inflater.unused_data
        self.needs_input = len(output) < max_length
        return output


class _Brotli:
    def __init__(self, brotli: Any) -> None:
        self._inner = brotli.Decompressor()
        self.eof, self.needs_input, self.unused_data = False, True, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        output: bytes = self._inner.process(data, output_buffer_limit=max_length)
        self.eof = self._inner.is_finished()
        self.needs_input = not output and self._inner.can_accept_more_data()
        return output


def _decoder_factory(response: Response) -> Callable[[], Decoder]:
    encoding = encoding_of(response)
    advice = "have the server honour Accept-Encoding: identity"
    if encoding in ("gzip", "deflate"):
        return lambda: _Zlib(gzip=encoding == "gzip")
    if encoding == "zstd":
        if zstd := _installed("compression.zstd") or _installed("backports.zstd"):
            return lambda: zstd.ZstdDecompressor()
        advice = "install backports.zstd"
    elif encoding == "br":
        # Older versions cannot limit their output.
        if (brotli := _installed("brotli")) and hasattr(
            brotli.Decompressor, "can_accept_more_data"
        ):
            return lambda: _Brotli(brotli)
        advice = "install brotli 1.2 or later"
    raise UnavailableError(
        f"{redact(response.address.url):.200} came compressed with {encoding:.40}; {advice}"
    )


def _installed(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        return None
