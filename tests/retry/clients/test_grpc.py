import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.verdicts import dead_port, error_of, transient, wait_after

grpc = pytest.importorskip("grpc")


def fail(request, context):
    code, _, pushback = request.decode().partition(" ")
    if code == "LARGE":
        return bytes(5_000_000)
    if code == "SILENT":
        ended = threading.Event()
        return context.add_callback(ended.set) and ended.wait(10)
    if pushback:
        context.set_trailing_metadata([("grpc-retry-pushback-ms", pushback)])
    return context.abort(grpc.StatusCode[code], "as asked")


@pytest.fixture(scope="module")
def port():
    methods = {"Fail": grpc.unary_unary_rpc_method_handler(fail)}
    with ThreadPoolExecutor(1) as pool:
        server = grpc.server(pool, [grpc.method_handlers_generic_handler("Test", methods)])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        yield port
        server.stop(None).wait()


def blocking(port, request, wrap=lambda method: method, **options):
    with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
        wrap(channel.unary_unary("/Test/Fail"))(request.encode(), **options)


async def awaited(port, request, **options):
    async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
        await channel.unary_unary("/Test/Fail")(request.encode(), **options)


def through_google(port, request, **options):
    helpers = pytest.importorskip("google.api_core.grpc_helpers")
    blocking(port, request, helpers.wrap_errors, **options)


@pytest.fixture(params=[blocking, awaited, through_google])
def call(request):
    return request.param


def test_the_code_decides(call, port):
    codes = sorted(code.name for code in grpc.StatusCode if code.name != "OK")
    assert [code for code in codes if transient(call, port, code)] == [
        "ABORTED",
        "DEADLINE_EXCEEDED",
        "RESOURCE_EXHAUSTED",
        "UNAVAILABLE",
    ]
    assert transient(call, dead_port(), "")
    assert transient(call, port, "SILENT", timeout=0.01)


def test_a_message_that_is_too_large_stays_so(call, port):
    assert not transient(call, port, "LARGE")


@pytest.mark.parametrize(("pushback", "wait"), [("7000", 7), ("-1", None), ("never", None)])
def test_push_back(call, port, pushback, wait):
    assert wait_after(error_of(call, port, f"UNAVAILABLE {pushback}")) == wait


def test_a_bad_certificate_is_permanent(make_server):
    address = f"127.0.0.1:{make_server(tls=True).port}"
    with grpc.secure_channel(address, grpc.ssl_channel_credentials()) as channel:
        assert not transient(channel.unary_unary("/Test/Fail"), b"")
