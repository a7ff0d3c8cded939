"""Ranges of a large S3 object, through a presigned URL and our own HTTP client.

obstore holds about 2 MiB for each connection and copies every byte twice, where our client reads
into the buffer that is written out. It stays the judge of all that is unusual: after any refusal,
the object is read through obstore, which follows regions and names the cause.
"""

from time import monotonic

from aioresilient._http.address import Address, parse_address
from aioresilient._http.client import HttpClient
from aioresilient._http.headers import request_headers
from aioresilient._http.response import Response
from aioresilient._model.failures import TransientError
from aioresilient._model.ranges import ByteRange
from aioresilient._sources.bucket_errors import error_for_status
from aioresilient._sources.bucket_store import BucketStore
from aioresilient.errors import TransferError

_SIGN_EVERY = 10.0
"""Seconds. A URL ends with the temporary keys that signed it, whatever its own lifetime."""


class PresignedReply:
    weak = False
    ranged = True

    def __init__(self, response: Response, offset: int, size: int) -> None:
        self.offset = offset
        self.size: int | None = size
        self.version = response.headers.get("etag")
        self._response = response

    async def readinto(self, buffer: memoryview) -> int:
        return await self._response.readinto(buffer)

    def close(self) -> None:
        self._response.close()


class PresignedObject:
    def __init__(self, http: HttpClient, name: str, size: int) -> None:
        self._http, self._name, self._size = http, name, size
        self._address: Address | None = None
        self._signed_at = 0.0
        self._refused = False

    async def open(
        self, bucket: BucketStore, key: str, span: ByteRange, version: str | None
    ) -> PresignedReply | None:
        """None if obstore is to be asked instead."""
        start, end = span[0], min(span[1], self._size)
        if self._refused or not bucket.can_presign or start >= end:
            return None
        if self._address is None or monotonic() > self._signed_at + _SIGN_EVERY:
            url = await bucket.presign(self._name, key)
            if self._address is None:
                self._http.preconnect_for_ranges(url, self._size - start)
            self._address, self._signed_at = parse_address(url), monotonic()
        headers = request_headers(self._address, {}, (start, end))
        if version is not None:
            headers["If-Match"] = version
        try:
            response = await self._http.send("GET", self._address, headers, None)
        except TransferError:  # Such as a certificate that only AWS_CA_BUNDLE vouches for.
            self._refused = True
            return None
        told = response.status, response.headers.get("content-range"), response.length
        if told == (206, f"bytes {start}-{end - 1}/{self._size}", end - start):
            return PresignedReply(response, start, self._size)
        await response.discard()
        if isinstance(error := error_for_status(self._name, response.status, ""), TransientError):
            raise error
        self._refused = True
        return None
