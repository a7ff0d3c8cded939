"""An environment that keeps a test away from the user's files and from every outside host.

huggingface_hub reads its variables once, on import: after changing one, a test that calls it in
this process needs `reload_hub_constants()`. `dead_url()` is a port that refuses connections.
"""

import functools
import importlib
import os
import socket
import sys

_PRIVATE = ("HF_", "HUGGINGFACE_", "HUGGING_FACE_", "TRANSFORMERS_", "AIORESILIENT_")
_VENDORS = ("AWS_", "AZURE_", "GOOGLE_", "WANDB_", "FLASHINFER_", "LABVLA_", "MEGATRON_")
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")


@functools.cache
def _dead_socket():
    # Bound and never listening, so that no other program can come to own the port.
    sock = socket.socket()
    sock.bind(("127.0.0.1", 0))
    return sock


def dead_url():
    return f"http://127.0.0.1:{_dead_socket().getsockname()[1]}"


def inherited_settings():
    """The names of the variables through which the user's own set-up would leak into a test."""
    return [
        name
        for name in os.environ
        if name.startswith(_PRIVATE + _VENDORS) or name.upper() in _PROXIES
    ]


def route_to_real_hub():
    """What this machine needs to reach huggingface.co: its proxies, endpoint and timeouts."""
    wanted = (*_PROXIES, "HF_ENDPOINT", "HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT")
    return {name: value for name, value in os.environ.items() if name.upper() in wanted}


def isolated_settings(home):
    """The variables that point every library at the folder `home`, or at a dead port."""
    dead = dead_url()
    return {
        "HF_HOME": f"{home}/huggingface",
        # The servers' threads could pass for a busy program. tests/workers takes this out.
        "AIORESILIENT_WORKERS": "0",
        "HF_ENDPOINT": dead,
        "HF_HUB_DISABLE_XET": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "XDG_CACHE_HOME": f"{home}/cache",
        "NETRC": f"{home}/netrc",
        # Without keys, obstore would ask each cloud's metadata address for some.
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_ENDPOINT_URL": dead,
        "AWS_METADATA_ENDPOINT": dead,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": dead,
        "AWS_CONFIG_FILE": f"{home}/aws/config",
        "AWS_SHARED_CREDENTIALS_FILE": f"{home}/aws/credentials",
        "AZURE_MSI_ENDPOINT": dead,
        "GCE_METADATA_HOST": dead.removeprefix("http://"),
        "GCE_METADATA_IP": dead.removeprefix("http://"),
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_BASE_URL": dead,
        **{f"WANDB_{kind}DIR": str(home) for kind in ("", "CONFIG_", "CACHE_", "DATA_")},
        "FLASHINFER_CUBINS_REPOSITORY": dead,
        "FLASHINFER_WORKSPACE_BASE": str(home),
        # Not enough for Ray, which also needs a HOME of its own: its tests see to that.
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": dead,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


def reload_hub_constants():
    if constants := sys.modules.get("huggingface_hub.constants"):
        importlib.reload(constants)
        if downloads := sys.modules.get("huggingface_hub.file_download"):  # Old ones keep a copy.
            downloads.HUGGINGFACE_CO_URL_TEMPLATE = constants.HUGGINGFACE_CO_URL_TEMPLATE
