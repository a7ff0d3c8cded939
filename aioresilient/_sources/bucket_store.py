"""obstore, set up for one bucket."""

import contextlib
import os
import re
import threading
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar

from aioresilient._http.tls import chosen_trust, unreadable_bundle
from aioresilient._sources.aws_settings import AwsKeys, AwsSettings, normalized, resolve_aws
from aioresilient._sources.bucket_errors import WrongRegion, summary, translated
from aioresilient._sources.obstore_loader import load_obstore
from aioresilient._sources.s3_api import S3Api
from aioresilient._tasks.threads import ThreadPool
from aioresilient.errors import ManifestError

T = TypeVar("T")

# The engine owns retries and time limits. obstore's default of 30 s covers a whole body.
_NO_RETRIES = {"max_retries": 0}
_NO_TIMEOUT = {"timeout": "3650d"}
_KEYS_LIFETIME = timedelta(seconds=1)
"""What obstore is told, so that it keeps asking: botocore knows when they really expire."""
_URL_LIFETIME = timedelta(minutes=15)
_NO_KEYS = AwsKeys("none", "none", None)
"""For a public bucket, which obstore would otherwise look for keys to presign for."""
_RESOLVED_OPTIONS = ("endpoint", "endpoint_url", "endpoint_url_s3", "region", "default_region")

NETWORK_OPTIONS = ("client_options", "proxy_")
"""How the names begin of the options that hold only for obstore's own connections."""
threads = ThreadPool("buckets", 8)


class BucketStore:
    """For `scheme://name`. `config` overrides the environment. The constructor blocks."""

    def __init__(self, url: str, config: Mapping[str, Any]) -> None:
        self.url, self.name = url, url.partition("://")[2]
        self._options = {**config.get("config", {}), **config}
        self._options.pop("config", None)
        self._obstore = load_obstore()
        self.aws = resolve_aws(self._options) if url.startswith("s3:") else None
        self._store = self._make_store()
        names = [*normalized(self._options), *normalized(os.environ, only_prefixed=True)]
        own_network = any(name.startswith(NETWORK_OPTIONS) for name in names)
        self.can_presign = self.aws is not None and not own_network
        """Options for obstore's connections would not hold for those of another client."""
        self._region_lock = threading.Lock()
        self._region_checked = False

    async def call(self, name: str, operation: Callable[[Any], Awaitable[T]]) -> T:
        """Await `operation(store)`, following S3's redirect to the bucket's region.

        Use the store's own methods: after a fork, the functions of `obstore` do not take it.
        """
        store = self._store
        try:
            with translated(name):
                return await operation(store)
        except WrongRegion:
            await threads.run(self._check_region)
            if self._store is store:
                raise
        with translated(name):
            return await operation(self._store)

    async def presign(self, name: str, key: str) -> str:
        """A URL that reads the object with no further credentials. It makes no request."""
        sign = self._obstore.sign_async
        url: str = await self.call(name, lambda store: sign(store, "GET", key, _URL_LIFETIME))
        return url.partition("?")[0] if self.aws and self.aws.unsigned else url

    def _check_region(self) -> None:
        with self._region_lock:
            if self.aws is None or self._region_checked:
                return
            region = S3Api(self.name, self.aws).region()
            self._region_checked = True
            if region and region != (self.aws.region or "us-east-1"):
                self.aws = replace(self.aws, region=region)
                self._store = self._make_store()

    def _make_store(self) -> Any:
        options = {"retry_config": _NO_RETRIES, **self._options}
        if self.aws is not None:
            options = _with_aws_settings(options, self.name, self.aws)
        client: dict[str, Any] = {**_NO_TIMEOUT, "allow_http": _has_plain_endpoint(options)}
        bundle = self.aws and self.aws.ca_bundle
        trust = ("AWS_CA_BUNDLE", bundle) if bundle else chosen_trust()
        if trust and not trust[0].startswith("SSL_CERT_"):  # obstore reads those two itself.
            client["root_certificate"] = _read_authorities(*trust)
        options["client_options"] = {**client, **options.get("client_options", {})}
        try:
            if self.aws is not None:
                # Not `from_url`, which refuses the option that overrides AWS_ENDPOINT_URL_S3.
                return self._obstore.store.S3Store(self.name, **options)
            return self._obstore.store.from_url(self.url, **options)
        except Exception as error:
            raise ManifestError(
                f"{self.url} cannot be set up ({summary(error)}); check its options and environment"
            ) from None


def _with_aws_settings(options: dict[str, Any], bucket: str, aws: AwsSettings) -> dict[str, Any]:
    """obstore merges options into the environment, which may describe another account."""
    options = {
        name: value
        for name, value in options.items()
        if name.lower().removeprefix("aws_") not in _RESOLVED_OPTIONS
    }
    if aws.region:
        options["region"] = aws.region
    if endpoint := aws.endpoint:
        if aws.virtual_hosted and f"://{bucket}." not in endpoint:
            endpoint = endpoint.replace("://", f"://{bucket}.", 1)
            options["virtual_hosted_style_request"] = True
        options["endpoint"] = endpoint.rstrip("/")
        if "AWS_ENDPOINT_URL_S3" in os.environ:
            options["aws_endpoint_url_s3"] = options["endpoint"]
    if keys := (lambda: _NO_KEYS) if aws.unsigned else aws.keys:

        async def provide() -> dict[str, Any]:
            """A thread of obstore's that is inside Python code at exit aborts the process."""
            names = ("access_key_id", "secret_access_key", "token")
            current = dict(zip(names, await threads.run(keys), strict=True))
            expiry = datetime.now(UTC) + _KEYS_LIFETIME if aws.keys_expire else None
            return {**current, "expires_at": expiry}

        options.setdefault("credential_provider", provide)
    return options


def _has_plain_endpoint(options: Mapping[str, Any]) -> bool:
    names = [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]
    settings = {**{name: os.environ[name] for name in names}, **options}
    return any(
        re.search("endpoint|base_url", name.lower()) and str(value).lower().startswith("http://")
        for name, value in settings.items()
    )


def _read_authorities(variable: str, location: str) -> bytes:
    """A PEM file, or the hashed certificates of a folder. obstore adds them to the system's."""
    with contextlib.suppress(OSError):
        path = Path(location).expanduser()
        files = path.glob("*.[0-9]") if path.is_dir() else [path]
        if b"-----BEGIN" in (bundle := b"\n".join(file.read_bytes() for file in files)):
            return bundle
    raise unreadable_bundle(variable, location)
