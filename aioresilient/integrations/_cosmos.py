"""The arguments of `init_wandb` that a Cosmos config holds."""

import json
from typing import Any


def cosmos_arguments(config: Any) -> dict[str, Any]:
    """Empty for any other config."""
    job = getattr(config, "job", None)
    if job is None or not hasattr(job, "path_local"):
        return {}
    arguments = {name: getattr(job, name, None) for name in ("project", "group", "name")}
    arguments.update(folder=job.path_local, mode=getattr(job, "wandb_mode", None))
    checkpoint = getattr(config, "checkpoint", None)
    save = getattr(checkpoint, "save_to_object_store", None)
    load = getattr(checkpoint, "load_from_object_store", None)
    if save is not None and save.enabled:
        arguments["location"] = f"s3://{save.bucket}/{job.path}"
        arguments["storage_options"] = _options(save.credentials)
    if load is not None and load.enabled:
        arguments["load_from"] = f"s3://{load.bucket}/{job.path}"
        arguments["load_storage_options"] = _options(load.credentials)
    return arguments


def _options(credentials: str) -> dict[str, str]:
    """Cosmos keeps the keywords of `boto3.client` in a JSON file."""
    with open(credentials, "rb") as file:
        keywords = json.load(file)
    names = {
        "aws_access_key_id": "access_key_id",
        "aws_secret_access_key": "secret_access_key",
        "aws_session_token": "session_token",
        "endpoint_url": "endpoint",
        "region_name": "region",
    }
    return {ours: keywords[theirs] for theirs, ours in names.items() if keywords.get(theirs)}
