"""Fixtures and settings for every test. Each module of `tests.support` describes its own API.

An async test runs on asyncio and on uvloop; `pytestmark = pytest.mark.one_loop` keeps a module on
asyncio, and `one_loop("uvloop")` on uvloop. Every test gets a fresh HF_HOME (its cache is the
`hub_cache` fixture), and HF_ENDPOINT at a dead port unless it uses `hub` or is marked `real_hub`.
"""

import asyncio
import contextlib
import gc
import os
import signal
import tempfile
from pathlib import Path

import pytest
import uvloop
from hypothesis import HealthCheck, settings

from tests.support import environment
from tests.support.daemons import make_daemon, make_nginx, make_socks, make_squid  # noqa: F401
from tests.support.http_fixtures import session, tls_server  # noqa: F401 (fixtures)
from tests.support.hub import Hub
from tests.support.object_store import store  # noqa: F401 (a fixture)
from tests.support.proxy import Proxy
from tests.support.s3 import s3  # noqa: F401 (a fixture)
from tests.support.server import Server
from tests.support.tls import write_ca

LOOPS = {"asyncio": asyncio.new_event_loop, "uvloop": uvloop.new_event_loop}
ROUTE_TO_REAL_HUB = pytest.StashKey()

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=60,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_configure(config):
    config.addinivalue_line("markers", "one_loop(name='asyncio'): run on this event loop only")
    # A shell ignores Ctrl-C for what it starts with `&`, which the tests' children would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.stash[ROUTE_TO_REAL_HUB] = environment.route_to_real_hub()


@pytest.hookimpl(tryfirst=True)
def pytest_collection(session):  # noqa: F811 (pytest's own name for it)
    # Imports and wide-scoped fixtures run before any test's own isolation. This is not done in
    # pytest_configure, since xdist's workers would then inherit it and lose the real route.
    home, patch = tempfile.TemporaryDirectory(), pytest.MonkeyPatch()
    session.config.add_cleanup(home.cleanup)
    session.config.add_cleanup(patch.undo)
    for name in environment.inherited_settings():
        patch.delenv(name)
    for name, value in environment.isolated_settings(home.name).items():
        patch.setenv(name, value)


def pytest_asyncio_loop_factories(config, item):
    if marker := item.get_closest_marker("one_loop"):
        name = marker.args[0] if marker.args else "asyncio"
        return {name: LOOPS[name]}
    return LOOPS


@pytest.fixture(autouse=True, scope="module")
def _short_collections():
    """With torch and the like imported, a full collection outlasts the tests' short timeouts."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _isolated_environment(request, monkeypatch, tmp_path_factory):
    # Not under tmp_path, which tests expect to find empty.
    home = tmp_path_factory.mktemp("home")
    for name, value in environment.isolated_settings(home).items():
        monkeypatch.setenv(name, value)
    if request.node.get_closest_marker("real_hub"):
        monkeypatch.delenv("HF_ENDPOINT")
        for name, value in request.config.stash[ROUTE_TO_REAL_HUB].items():
            monkeypatch.setenv(name, value)
    environment.reload_hub_constants()


@pytest.fixture
def hub_cache(_isolated_environment):
    return Path(os.environ["HF_HOME"], "hub")


@pytest.fixture
def make_server():
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(Server(**options))


@pytest.fixture
def make_hub():
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(Hub(**options))


@pytest.fixture
def server(make_server):
    return make_server()


@pytest.fixture
def hub(make_hub, monkeypatch, _isolated_environment):
    hub = make_hub()
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    environment.reload_hub_constants()
    return hub


@pytest.fixture
def proxy():
    with Proxy() as proxy:
        yield proxy


@pytest.fixture(scope="session")
def ca_file(tmp_path_factory):
    return write_ca(tmp_path_factory.mktemp("tls") / "ca.pem")
