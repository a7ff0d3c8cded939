"""Each driver, alone and under SQLAlchemy, against a real PostgreSQL."""

import functools
import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile

import pytest
from pytest import importorskip as need  # noqa: PT013

from tests.support.verdicts import LineServer, dead_port, transient

END_SESSION = "select pg_terminate_backend(pg_backend_pid())"


@pytest.fixture(scope="module")
def port():
    path = os.pathsep.join([*glob.glob("/usr/lib/postgresql/*/bin"), os.environ["PATH"]])
    if not (initdb := shutil.which("initdb", path=path)):
        pytest.skip("PostgreSQL is not installed")
    with tempfile.TemporaryDirectory() as folder, socket.socket() as spare:
        user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        if user:
            shutil.chown(folder, user)
        options = {"cwd": folder, "user": user, "text": True, "stderr": subprocess.PIPE}
        subprocess.run(
            [initdb, "-N", "-Uadmin", "--no-locale", "-EUTF8", "db"], check=True, **options
        )
        with open(f"{folder}/db/pg_hba.conf", "w") as rules:
            rules.write("host all stranger all password\nhost all all all trust\n")
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]
        spare.close()
        postgres = [shutil.which("postgres", path=path), "-Ddb", "-F", "-h127.0.0.1", "-k", ""]
        with subprocess.Popen([*postgres, f"-p{port}"], **options) as server:
            try:
                assert any("ready to accept" in line for line in server.stderr)
                with_driver("psycopg", url(port), "create role busy login connection limit 0")
                yield port
            finally:
                server.send_signal(signal.SIGQUIT)


def url(port, user="admin", database="postgres"):
    return f"postgresql://{user}:dummy@127.0.0.1:{port}/{database}"


def with_driver(name, url, *statements):
    connection = need(name).connect(url)
    try:
        connection.autocommit = True
        for statement in statements:
            connection.cursor().execute(statement)
    finally:
        connection.close()


async def with_asyncpg(url, *statements):
    async with (
        need("asyncpg").create_pool(url, min_size=1) as pool,
        pool.acquire() as connection,
        connection.transaction(),
    ):
        for statement in statements:
            await connection.execute(statement)


def with_sqlalchemy(driver, url, *statements):
    engine = need("sqlalchemy").create_engine(url.replace(":", f"+{driver}:", 1))
    with engine.begin() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


async def with_async_sqlalchemy(url, *statements):
    engine = need("sqlalchemy.ext.asyncio").create_async_engine(url.replace(":", "+asyncpg:", 1))
    try:
        async with engine.begin() as connection:
            for statement in statements:
                await connection.exec_driver_sql(statement)
    finally:
        await engine.dispose()


CLIENTS = {
    "psycopg": functools.partial(with_driver, "psycopg"),
    "psycopg2": functools.partial(with_driver, "psycopg2"),
    "asyncpg": with_asyncpg,
    "sqlalchemy+psycopg": functools.partial(with_sqlalchemy, "psycopg"),
    "sqlalchemy+psycopg2": functools.partial(with_sqlalchemy, "psycopg2"),
    "sqlalchemy+asyncpg": with_async_sqlalchemy,
}


@pytest.fixture(params=CLIENTS)
def run(request):
    return CLIENTS[request.param]


def test_connecting(run, port):
    assert transient(run, url(dead_port()))
    with LineServer(b"") as hangs_up:
        assert transient(run, url(hangs_up.port))
    assert transient(run, url(port, user="busy"))
    assert not transient(run, url(port, user="stranger"))
    assert not transient(run, url(port, database="absent"))


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("serialization_failure", True),
        ("deadlock_detected", True),
        ("lock_not_available", True),
        ("cannot_connect_now", True),
        ("unique_violation", False),
        ("disk_full", False),
        ("query_canceled", False),
    ],
)
def test_the_sqlstate_decides(run, port, condition, expected):
    assert transient(run, url(port), f"do $$ begin raise {condition}; end $$") is expected


def test_a_session_that_the_server_ends_is_transient_and_bad_sql_is_not(run, port):
    assert transient(run, url(port), END_SESSION, "select 1")
    assert not transient(run, url(port), "select 'connection refused'::int")


def test_a_full_pool_is_transient_and_a_closed_one_is_not(port):
    with need("psycopg_pool").ConnectionPool(url(port), min_size=1) as pool, pool.connection():
        assert transient(pool.getconn, 0.01)
    assert not transient(pool.getconn)

    pool = need("psycopg2.pool").SimpleConnectionPool(0, 0, url(port))
    assert transient(pool.getconn)
    pool.closeall()
    assert not transient(pool.getconn)

    address = url(port).replace(":", "+psycopg:", 1)
    engine = need("sqlalchemy").create_engine(address, pool_size=1, max_overflow=0, pool_timeout=0)
    with engine.connect():
        assert transient(engine.connect)
    engine.dispose()
