"""Whatever is exported is released, so a change to these lists is a decision."""

import importlib
import inspect
import json
import pkgutil

import pytest

import aioresilient
from tests.support.models import MODEL
from tests.support.processes import run_python

HEAVY = {"aiohttp", "anyio", "httpx", "httpx2", "huggingface_hub", "obstore", "rich", "IPython"}
REPORT = """
import json, sys, threading
print(json.dumps([threading.active_count(), sorted(sys.modules)]))
"""


def threads_and_modules(code):
    done = run_python(code + REPORT)
    assert done.returncode == 0, done.stderr
    threads, modules = json.loads(done.stdout)
    return threads, set(modules)


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


@pytest.mark.parametrize(
    ("module", "names"),
    [
        (
            "aioresilient",
            "Backoff CircuitBreaker Client Job Manifest Progress RateLimit Retry RetryAfter "
            "RetryBudget RetryEvent as_completed fetch is_transient map_bounded "
            "open_group prefetch retry start_prefetch upload",
        ),
        ("aioresilient.sync", "fetch prefetch upload"),
        (
            "aioresilient.errors",
            "AccessDeniedError CircuitOpenError DiskError IntegrityError ManifestError "
            "NotFoundError TransferError UnavailableError",
        ),
        ("aioresilient.testing", "max_attempts no_retries no_waits"),
        ("aioresilient.types", "Attempt Digest Entry FileProgress Group Handle PolicyEvent"),
        (
            "aioresilient.storage",
            "default_initial_sleep_seconds default_max_sleep_seconds default_not_found_seconds "
            "default_total_seconds is_transient_storage_error read_bytes read_bytes_async "
            "read_parquet_with_storage_retry read_parquet_with_storage_retry_async "
            "run_with_storage_retry run_with_storage_retry_async storage_path_exists "
            "storage_path_exists_async storage_retry_enabled write_bytes write_bytes_async",
        ),
        (
            "aioresilient.integrations.flashinfer",
            "download_file download_file_async get_cubin get_cubin_async install load_cubin "
            "load_cubin_async prefetch_cubins prefetch_cubins_async setup_cubin_loader",
        ),
        ("aioresilient.integrations.huggingface_hub", "install"),
        ("aioresilient.integrations.opentelemetry", "instrument"),
        (
            "aioresilient.integrations.transformers",
            "safe_from_pretrained safe_from_pretrained_async safe_load_config_with_retry "
            "safe_load_config_with_retry_async",
        ),
        (
            "aioresilient.integrations.wandb",
            "get_or_create_run_id get_or_create_run_id_sync init_wandb init_wandb_async",
        ),
        (
            "aioresilient.integrations.ray",
            "ClusterResult NodeResult prefetch_cluster prefetch_cluster_sync",
        ),
    ],
)
def test_a_module_exports_these_names_and_documents_each(module, names):
    module = importlib.import_module(module)
    assert sorted(module.__all__) == names.split()
    assert all(getattr(module, name).__doc__ for name in module.__all__)


def test_these_submodules_are_public_and_load_as_attributes():
    found = {info.name for info in pkgutil.iter_modules(aioresilient.__path__)}
    names = {name for name in found if not name.startswith("_")}
    assert names == {"errors", "integrations", "storage", "sync", "testing", "types"}
    _, modules = threads_and_modules("import aioresilient; aioresilient.sync.fetch")
    assert "aioresilient.sync" in modules


@pytest.mark.parametrize(
    ("name", "members"),
    [
        ("Client", "aclose check close download fetch prefetch resolve start_prefetch upload"),
        ("Job", "cancel done progress result"),
    ],
)
def test_a_class_has_these_members(name, members):
    assert public(getattr(aioresilient, name)) == set(members.split())


@pytest.mark.parametrize("name", ["prefetch", "start_prefetch", "fetch", "upload"])
def test_options_are_keyword_only(name):
    parameters = inspect.signature(getattr(aioresilient, name)).parameters.values()
    assert [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD][1:] == ["to"]


def test_a_misspelt_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="prefech"):
        _ = aioresilient.prefech


def test_importing_retry_starts_no_thread_and_leaves_the_engine_out():
    threads, modules = threads_and_modules("from aioresilient import retry")
    assert threads == 1
    assert not modules & {*HEAVY, "aioresilient._engine", "uvloop"}


def test_importing_the_transfers_and_making_a_client_start_nothing():
    threads, modules = threads_and_modules(
        "from aioresilient import Client, prefetch, sync; Client().close()"
    )
    assert threads == 1
    assert not modules & {*HEAVY, "uvloop"}


def test_a_warm_hit_on_a_commit_imports_no_http_client(hub):
    repo = hub.add("org/model", MODEL)
    aioresilient.sync.prefetch("org/model")
    _, modules = threads_and_modules(
        f"from aioresilient import sync; sync.prefetch('org/model', revision='{repo.sha}')"
    )
    assert not modules & HEAVY
