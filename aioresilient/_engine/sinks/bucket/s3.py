"""S3 and its look-alikes, over our own HTTP client: obstore cannot send or list a part."""

from collections.abc import Mapping
from typing import Any, Self
from urllib.parse import unquote_plus

from aioresilient._engine.sinks.bucket.s3_client import S3Client
from aioresilient._engine.sinks.bucket.s3_signing import S3Signer
from aioresilient._engine.sinks.bucket.s3_upload import S3Upload, discard
from aioresilient._engine.sinks.bucket.store import LargeFile, ObjectInfo, Payload
from aioresilient._http.client import HttpClient
from aioresilient._model.limits import MAX_FILES
from aioresilient._model.settings import Settings
from aioresilient._model.uploaded import METADATA_NAME, MultipartRecord, Scope
from aioresilient._model.urls import origin_of
from aioresilient._requests.sending import Sender
from aioresilient._sources.bucket_store import threads
from aioresilient.errors import ManifestError

_METADATA = f"x-amz-meta-{METADATA_NAME}"
_ABSENT = ("NoSuchKey", "404")


class S3Store:
    resumes_parts = True
    large_files_at_once = MAX_FILES

    def __init__(self, url: str, signer: S3Signer, http: HttpClient, send: Sender) -> None:
        self.url = url
        self.client = S3Client(url, signer, http, send)
        self._signer, self._http = signer, http

    @classmethod
    async def open(cls, url: str, settings: Settings, send: Sender) -> Self:
        configs = {origin_of(name): config for name, config in settings.buckets.items()}
        config: Mapping[str, Any] = configs.get(origin_of(url), {})
        signer = await threads.run(S3Signer, url.partition("://")[2], config)
        bundle = signer.aws.ca_bundle
        http = HttpClient(
            max_idle=send.limits.limiter.ceiling,
            transport=settings.transport,
            transient_statuses=settings.transient_statuses,
            trust=("AWS_CA_BUNDLE", bundle) if bundle else None,
        )
        return cls(url, signer, http, send)

    async def list(self, prefix: str) -> dict[str, ObjectInfo]:
        objects: dict[str, ObjectInfo] = {}
        query = {"list-type": "2", "encoding-type": "url", "prefix": prefix}
        while True:
            page = (await self.client.request("GET", "", query, expect="ListBucketResult")).document
            decode = unquote_plus if page.findtext("{*}EncodingType") else str
            for item in page.iterfind("{*}Contents"):
                size, etag = int(item.findtext("{*}Size", "0")), item.findtext("{*}ETag", "")
                objects[decode(item.findtext("{*}Key", ""))] = ObjectInfo(size, etag.strip('"'))
            if len(objects) > 2 * MAX_FILES:
                raise ManifestError(
                    f"{self.url}/{prefix} holds too many objects to list; choose a longer prefix"
                )
            token = page.findtext("{*}NextContinuationToken")
            if not token or token == query.get("continuation-token"):
                return objects
            query["continuation-token"] = token

    async def head(self, key: str) -> ObjectInfo | None:
        reply = await self.client.request("HEAD", key, allow=_ABSENT)
        if reply.code:
            return None
        size = int(reply.headers.get("content-length", 0))
        return ObjectInfo(size, reply.etag, reply.headers.get(_METADATA))

    async def get(self, key: str) -> bytes | None:
        reply = await self.client.request("GET", key, allow=_ABSENT)
        return None if reply.code else reply.body

    async def put(self, key: str, payload: Payload, metadata: str = "") -> str:
        headers = self.headers_for(metadata)
        return (await self.client.request("PUT", key, headers=headers, payload=payload)).etag

    async def delete(self, key: str) -> None:
        await self.client.request("DELETE", key, allow=_ABSENT)

    def upload(self, file: LargeFile) -> S3Upload:
        return S3Upload(self, self.client, file, self.headers_for)

    async def discard(self, scope: Scope, token: str, record: MultipartRecord) -> None:
        await discard(self, self.client, scope, token, record)

    async def aclose(self) -> None:
        await self._http.aclose()

    def headers_for(self, metadata: str) -> dict[str, str]:
        """Of a request that creates an object."""
        ours = {_METADATA: metadata} if metadata else {}
        return {"Content-Type": "application/octet-stream", **self._signer.encryption, **ours}
