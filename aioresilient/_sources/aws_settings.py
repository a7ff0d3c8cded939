"""A bucket's credentials, region and endpoint, found as the AWS CLI finds them.

The bucket's own options come first, then the environment, then botocore: profiles, SSO, assumed
roles, credential processes, and the container and instance services. botocore is slow to import,
so it is asked only if it could add something.
"""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import field, replace
from functools import partial
from typing import Any, NamedTuple

from aioresilient._model.failures import TransientError
from aioresilient._model.paths import printable
from aioresilient._model.record import record
from aioresilient._retry.classify import is_transient
from aioresilient.errors import AccessDeniedError, ManifestError

_OBSTORE_CREDENTIALS = ("credential_provider", "web_identity", "container_", "metadata_endpoint")
"""Prefixes of the options that tell obstore itself how to get credentials."""


class AwsKeys(NamedTuple):
    access_key: str
    secret_key: str
    token: str | None


@record
class AwsSettings:
    region: str | None
    endpoint: str | None
    unsigned: bool
    keys: Callable[[], AwsKeys] | None = field(repr=False)
    """The current keys; it may block to renew them. None if unsigned, or left to obstore."""
    keys_expire: bool = False
    virtual_hosted: bool = False
    """The profile wants the bucket's name in front of the endpoint's host."""
    ca_bundle: str | None = None

    def __post_init__(self) -> None:
        if self.endpoint and not self.endpoint.lower().startswith(("http://", "https://")):
            raise ManifestError(
                "the S3 endpoint must start with https:// or http://; "
                "check AWS_ENDPOINT_URL, the profile and the bucket's options"
            )


def resolve_aws(options: Mapping[str, Any]) -> AwsSettings:
    """`options` are obstore's, for one bucket. This reads files, but makes no request."""
    own, environment = normalized(options), normalized(os.environ, only_prefixed=True)

    def first(*names: str) -> Any:
        return next((of[name] for of in (own, environment) for name in names if name in of), None)

    unsigned = str(first("skip_signature")).lower() in ("1", "true", "on", "yes", "y")
    own_keys = _static_keys(own)
    by_obstore = not own_keys and any(name.startswith(_OBSTORE_CREDENTIALS) for name in own)
    keys = None if unsigned or by_obstore else own_keys or _static_keys(environment)
    settings = AwsSettings(
        region=first("region", "default_region"),
        endpoint=first("endpoint_url_s3", "endpoint_url", "endpoint"),
        unsigned=unsigned,
        keys=None if keys is None else lambda: keys,
        ca_bundle=environment.get("ca_bundle"),
    )
    needs_keys = not (keys or unsigned or by_obstore)
    if own_keys or by_obstore:  # The profile may describe another account.
        return settings
    config_file = os.path.expanduser(environment.get("config_file", "~/.aws/config"))
    if not (needs_keys or "profile" in environment or os.path.exists(config_file)):
        return settings
    completed = _completed_by_botocore(settings, needs_keys)
    has_own_endpoint = any(name.startswith("endpoint") for name in own)
    is_address = re.match(r"\w+://(?:\[|[\d.]+(?:[:/]|$))", completed.endpoint or "")
    return replace(completed, virtual_hosted=False) if has_own_endpoint or is_address else completed


def normalized(settings: Mapping[str, Any], *, only_prefixed: bool = False) -> dict[str, Any]:
    """By lower-case name, without "aws_". An empty value counts as none.

    One that was made from a file, as Kubernetes' secrets are, loses its last line break.
    """
    return {
        name.lower().removeprefix("aws_"): value.rstrip("\r\n") if isinstance(value, str) else value
        for name, value in settings.items()
        if value not in (None, "") and (name.startswith("AWS_") or not only_prefixed)
    }


def _static_keys(settings: Mapping[str, Any]) -> AwsKeys | None:
    if "access_key_id" not in settings or "secret_access_key" not in settings:
        return None
    token = settings.get("session_token") or settings.get("token") or settings.get("security_token")
    return AwsKeys(settings["access_key_id"], settings["secret_access_key"], token)


def _completed_by_botocore(settings: AwsSettings, needs_keys: bool) -> AwsSettings:
    try:
        from botocore.configprovider import ConfiguredEndpointProvider
        from botocore.exceptions import BotoCoreError
        from botocore.session import Session
    except ImportError:
        if os.environ.get("AWS_PROFILE"):
            raise AccessDeniedError(
                "AWS_PROFILE needs the botocore package; run: pip install 'aioresilient[s3]'"
            ) from None
        return settings
    try:
        session = Session()
        setting, profile = session.get_config_variable, session.get_scoped_config()
        if not (settings.endpoint or setting("ignore_configured_endpoint_urls")):
            endpoint = ConfiguredEndpointProvider(session.full_config, profile, "s3").provide()
            settings = replace(settings, endpoint=endpoint)
        settings = replace(
            settings,
            region=settings.region or setting("region"),
            virtual_hosted=(setting("s3") or {}).get("addressing_style") == "virtual",
            ca_bundle=setting("ca_bundle"),
        )
        # botocore takes one dropped connection to the instance service for "no credentials".
        attempts = max(2, setting("metadata_service_num_attempts"))
    except BotoCoreError as error:
        raise _unusable(error) from None
    if not needs_keys:
        return settings
    session.set_config_variable("metadata_service_num_attempts", attempts)
    if service := os.environ.get("AWS_METADATA_ENDPOINT"):  # obstore's name for it.
        session.set_config_variable("ec2_metadata_service_endpoint", service)
    return replace(settings, keys=partial(_current_keys, session), keys_expire=True)


def _current_keys(session: Any) -> AwsKeys:
    """The session caches them, and renews them before they expire."""
    try:
        credentials = session.get_credentials()
        frozen = credentials and credentials.get_frozen_credentials()
    except Exception as error:
        from_service = getattr(error, "kwargs", {}).get("provider") == "container-role"
        if from_service or is_transient(error):
            raise TransientError(f"the credentials service failed ({_reason(error)})") from None
        raise _unusable(error) from None
    if not frozen:
        raise AccessDeniedError(
            "no credentials were found; run `aws configure`, set AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, or for a public bucket set AWS_SKIP_SIGNATURE=true"
        )
    return AwsKeys(frozen.access_key, frozen.secret_key, frozen.token)


def _unusable(error: Exception) -> AccessDeniedError:
    return AccessDeniedError(
        f"the AWS profile cannot be used ({_reason(error)}); check it, or log in again"
    )


def _reason(error: Exception) -> str:
    return printable(str(error).partition("\n")[0][:300]).rstrip(".")
