"""The two S3 requests that obstore cannot make, through botocore. Each blocks, and tries once."""

import contextlib
from typing import Any

from aioresilient._http.tls import chosen_trust
from aioresilient._model.failures import TransientError
from aioresilient._sources.aws_settings import AwsSettings
from aioresilient._sources.bucket_errors import error_for_status, summary
from aioresilient.errors import ManifestError

_TIMEOUT = 30


class S3Api:
    def __init__(self, bucket: str, aws: AwsSettings) -> None:
        self._bucket, self._aws = bucket, aws

    def region(self) -> str | None:
        """S3 names it in a header, even of a refusal. obstore's errors do not show headers."""
        reply = self._request("head_bucket")
        if isinstance(error := self._error_in(reply), TransientError):
            raise error
        region: str | None = reply["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")
        return region

    def list_page(self, prefix: str, after: str, token: str | None) -> tuple[list[Any], str | None]:
        """Objects as obstore describes them, whatever their keys, and the next page's token."""
        start = {"ContinuationToken": token} if token else {"StartAfter": after} if after else {}
        reply = self._request("list_objects_v2", Prefix=prefix, **start)
        if error := self._error_in(reply):
            raise error
        objects = [
            {"path": item["Key"], "size": item["Size"], "e_tag": item.get("ETag")}
            for item in reply.get("Contents", ())
        ]
        return objects, reply.get("NextContinuationToken")

    def _error_in(self, reply: Any) -> Exception | None:
        status = reply["ResponseMetadata"]["HTTPStatusCode"]
        code = reply.get("Error", {}).get("Code") or ""
        code = code if code.isalpha() else ""  # Without a body, botocore repeats the status.
        return None if status == 200 else error_for_status(f"s3://{self._bucket}", status, code)

    def _request(self, operation: str, **parameters: str) -> Any:
        """The reply, whatever its status."""
        try:
            from botocore.exceptions import BotoCoreError, ClientError
        except ImportError:
            raise ManifestError(
                f"s3://{self._bucket} is in another region or has unusual keys, which needs the "
                "botocore package; run: pip install 'aioresilient[s3]'"
            ) from None

        def stop_at_refusal(response: Any, **_: object) -> None:
            """botocore's own handling of a redirect recurses for ever if no region is named."""
            if response is not None and response[0].status_code >= 300:
                raise ClientError(response[1], operation)

        try:
            with contextlib.closing(self._client()) as client:
                client.meta.events.register_first("needs-retry.s3", stop_at_refusal)
                return getattr(client, operation)(Bucket=self._bucket, **parameters)
        except ClientError as error:
            return error.response
        except BotoCoreError as error:
            raise TransientError(f"s3://{self._bucket}: {summary(error)}") from None

    def _client(self) -> Any:
        from botocore import UNSIGNED
        from botocore.config import Config
        from botocore.session import Session

        aws, trust = self._aws, chosen_trust()
        key, secret, token = aws.keys() if aws.keys else (None, None, None)
        config = Config(
            signature_version="s3v4" if key else UNSIGNED,
            retries={"total_max_attempts": 1},
            connect_timeout=_TIMEOUT,
            read_timeout=_TIMEOUT,
        )
        return Session().create_client(
            "s3",
            region_name=aws.region or "us-east-1",
            endpoint_url=aws.endpoint,
            verify=aws.ca_bundle or (trust and trust[1]),
            aws_access_key_id=key,
            aws_secret_access_key=secret,
            aws_session_token=token,
            config=config,
        )
