"""Redis against a real server, and the others against stubs of their protocols."""

import contextlib
import shutil
import struct
import subprocess

import pytest
from pytest import importorskip as need  # noqa: PT013

from aioresilient import is_transient
from tests.support.listener import Listener
from tests.support.verdicts import LineServer, dead_port, transient

HOST = "127.0.0.1"


@pytest.fixture
def redis(tmp_path_factory):
    """A function that makes clients of a fresh server."""
    if not shutil.which("redis-server"):
        pytest.skip("Redis is not installed")
    path = str(tmp_path_factory.mktemp("redis") / "s")
    command = ["redis-server", "--port", "0", "--unixsocket", path, "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("ready to accept" in line.lower() for line in server.stdout)
            yield lambda **options: need("redis").Redis(
                unix_socket_path=path, retry=None, **options
            )
        finally:
            server.kill()


def test_redis(redis):
    client = redis()
    client.set("text", "a")
    assert not transient(client.incr, "text")
    assert not transient(redis(username="stranger", password="dummy").ping)
    assert transient(redis(socket_timeout=0.05).blpop, "empty")
    with client.pipeline() as transaction:
        transaction.watch("text")
        client.set("text", "b")
        transaction.multi()
        transaction.get("text")
        assert transient(transaction.execute)
    client.config_set("maxmemory", 1)
    assert not transient(client.set, "text", "c")
    client.config_set("maxmemory", 0)
    client.replicaof(HOST, dead_port())
    assert transient(client.set, "text", "c")


@pytest.mark.parametrize("code", ["LOADING", "TRYAGAIN", "CLUSTERDOWN", "MASTERDOWN", "BUSY"])
def test_a_redis_that_is_not_ready(redis, code):
    assert transient(redis().eval, f"return redis.error_reply('{code} not now')", 0)


class Mongo(Listener):
    """Says that it is a primary, and answers any other command with `failure`."""

    def __init__(self, failure):
        self._failure = failure
        super().__init__()

    def converse(self, sock, number):
        hello = {"ok": 1, "ismaster": True, "minWireVersion": 0, "maxWireVersion": 21}
        with sock.makefile("rb") as reader:
            while head := reader.read(16):
                length, request, _, operation = struct.unpack("<4i", head)
                greets = b"ismaster" in reader.read(length - 16).lower()
                body = need("bson").encode(hello if greets else {"ok": 0, **self._failure})
                if operation == 2004:  # OP_QUERY gets an OP_REPLY, and OP_MSG its like.
                    operation, body = 1, struct.pack("<iqii", 0, 0, 0, 1) + body
                else:
                    body = bytes(5) + body
                sock.sendall(struct.pack("<4i", len(body) + 16, 0, request, operation) + body)


def with_pymongo(port, timeout=50):
    with need("pymongo").MongoClient(HOST, port, serverSelectionTimeoutMS=timeout) as client:
        client.admin.command("ping")


@pytest.mark.parametrize(
    ("failure", "expected"),
    [
        ({"code": 10107}, True),
        ({"code": 112}, True),
        ({"code": 251, "errorLabels": ["TransientTransactionError"]}, True),
        ({"code": 11000}, False),
        ({"code": 13}, False),
    ],
    ids=str,
)
def test_mongodb(failure, expected):
    with Mongo({"errmsg": "as asked", **failure}) as server:
        assert transient(with_pymongo, server.port, 60_000) is expected


def with_pymysql(port):
    need("pymysql").connect(host=HOST, port=port, user="user")


@pytest.mark.parametrize(("code", "expected"), [(1040, True), (1213, True), (1045, False)])
def test_mysql(code, expected):
    packet = struct.pack("<BH", 0xFF, code) + b"#HY000as asked"
    with LineServer(struct.pack("<I", len(packet)) + packet) as server:
        assert transient(with_pymysql, server.port) is expected


async def with_redis(port):
    await need("redis.asyncio").Redis(host=HOST, port=port, retry=None).ping()


async def with_aiokafka(port):
    async with contextlib.AsyncExitStack() as stack:
        producer = need("aiokafka").AIOKafkaProducer(bootstrap_servers=f"{HOST}:{port}")
        stack.push_async_callback(producer.stop)
        await producer.start()


def with_kafka(port):
    need("kafka").KafkaAdminClient(bootstrap_servers=f"{HOST}:{port}", bootstrap_timeout_ms=100)


def with_confluent_kafka(port):
    producer = need("confluent_kafka").Producer({"bootstrap.servers": f"{HOST}:{port}"})
    producer.list_topics(timeout=0.1)


def with_pika(port):
    need("pika").BlockingConnection(need("pika").ConnectionParameters(HOST, port))


async def with_aio_pika(port):
    await need("aio_pika").connect(host=HOST, port=port)


def with_paramiko(port):
    with need("paramiko").SSHClient() as client:
        client.connect(HOST, port, "user", "dummy", allow_agent=False, look_for_keys=False)


@pytest.mark.parametrize(
    "connect",
    [
        with_redis,
        with_pymongo,
        with_pymysql,
        with_aiokafka,
        with_kafka,
        with_confluent_kafka,
        with_pika,
        with_aio_pika,
        with_paramiko,
    ],
)
@pytest.mark.filterwarnings("ignore:BlockingConnection is deprecated")
def test_a_refused_or_dropped_connection_is_transient(connect):
    assert transient(connect, dead_port())
    with LineServer(b"") as hangs_up:
        assert transient(connect, hangs_up.port)


@pytest.mark.parametrize("package", ["aiokafka", "kafka"])
def test_kafkas_codes(package):
    for_code = need(f"{package}.errors").for_code
    not_leader, too_large = for_code(6)(), for_code(10)()
    assert (is_transient(not_leader), is_transient(too_large)) == (True, False)


def test_a_bad_kafka_setting_is_permanent():
    assert not transient(need("confluent_kafka").Producer, {"nonsense": 1})
