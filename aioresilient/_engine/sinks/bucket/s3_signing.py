"""Addressing and signing requests to one S3 bucket. botocore has the credentials and the signer."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from aioresilient._http.address import Address, parse_address
from aioresilient._progress.log import logger
from aioresilient._sources.aws_settings import AwsKeys, normalized, resolve_aws
from aioresilient._sources.bucket_store import NETWORK_OPTIONS, threads
from aioresilient.errors import ManifestError

_ENCRYPTION_HEADERS = {
    "server_side_encryption": "x-amz-server-side-encryption",
    "sse_kms_key_id": "x-amz-server-side-encryption-aws-kms-key-id",
    "sse_bucket_key_enabled": "x-amz-server-side-encryption-bucket-key-enabled",
}
_UNSUPPORTED = ("sse_customer_key_base64", "s3_express", "prefix")
_TRUE = ("1", "true", "on", "yes", "y")


class S3Signer:
    """`config` is the bucket's, in obstore's words. The constructor blocks."""

    def __init__(self, bucket: str, config: Mapping[str, Any]) -> None:
        self._bucket = bucket
        self._options = {**config.get("config", {}), **config}
        self._auth = _auth_class()
        self.aws = resolve_aws(self._options)
        given = {**normalized(os.environ, only_prefixed=True), **normalized(self._options)}
        unsupported = [name for name in _UNSUPPORTED if given.get(name) not in (None, False)]
        if self.aws.keys is None and not self.aws.unsigned:
            unsupported.append("credentials that obstore fetches")
        if unsupported:
            raise ManifestError(
                f"an upload to s3://{bucket} cannot use {unsupported[0]}; "
                "remove that from the bucket's options and the environment"
            )
        if ignored := [name for name in given if name.startswith(NETWORK_OPTIONS)]:
            logger.warning(
                "An upload to s3://%s ignores the option %s; for a proxy, set HTTPS_PROXY",
                *(bucket, ignored[0]),
            )
        self.encryption = {
            header: str(given[name]).lower() if given[name] in (True, False) else str(given[name])
            for name, header in _ENCRYPTION_HEADERS.items()
            if name in given
        }
        """Headers for the requests that create an object."""
        self._requester_pays = str(given.get("request_payer")).lower() in (*_TRUE, "requester")
        self._names_bucket = str(given.get("virtual_hosted_style_request")).lower() in _TRUE

    def address(self, key: str, query: Mapping[str, str]) -> Address:
        fields = "&".join(f"{name}={quote(value, safe='')}" for name, value in query.items())
        return parse_address(f"{self._base()}/{quote(key)}{'?' if fields else ''}{fields}")

    async def keys(self) -> AwsKeys | None:
        keys = self.aws.keys
        return keys and (await threads.run(keys) if self.aws.keys_expire else keys())

    def sign(
        self, method: str, address: Address, headers: Mapping[str, str], keys: AwsKeys | None
    ) -> dict[str, str]:
        from botocore.awsrequest import AWSRequest

        headers = {"Host": address.origin.authority, **headers}
        if self._requester_pays:
            headers["x-amz-request-payer"] = "requester"
        request = AWSRequest(method, address.normalized, headers)
        if keys is not None:
            self._auth(keys, "s3", self.aws.region or "us-east-1").add_auth(request)
        return {**dict(request.headers.items()), "User-Agent": "aioresilient"}

    def use_region(self, region: str) -> None:
        self.aws = replace(self.aws, region=region)

    async def reload_keys(self) -> None:
        """Look for them again: botocore renews only those whose expiry it was told."""
        found = await threads.run(resolve_aws, self._options)
        self.aws = replace(found, region=self.aws.region)

    def _base(self) -> str:
        bucket, aws = self._bucket, self.aws
        if endpoint := (aws.endpoint or "").rstrip("/"):
            if self._names_bucket or (aws.virtual_hosted and f"://{bucket}." in endpoint):
                return endpoint
            in_host = aws.virtual_hosted
        else:
            region = aws.region or "us-east-1"
            endpoint = f"https://s3.{region}.amazonaws.com{'.cn' if region[:3] == 'cn-' else ''}"
            in_host = bool(re.fullmatch(r"[a-z0-9-]+", bucket))  # Else no certificate would fit.
        return endpoint.replace("://", f"://{bucket}.", 1) if in_host else f"{endpoint}/{bucket}"


def _auth_class() -> Any:
    try:
        from botocore.auth import UNSIGNED_PAYLOAD, S3SigV4Auth
    except ImportError:
        raise ManifestError(
            "an upload to S3 needs the botocore package; run: pip install 'aioresilient[s3]'"
        ) from None

    class Auth(S3SigV4Auth):  # type: ignore[misc]
        def payload(self, request: object) -> object:
            """The signed Content-MD5 covers the body, and a second hash would cost as much."""
            return UNSIGNED_PAYLOAD

    return Auth
