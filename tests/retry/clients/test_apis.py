"""The clients of clouds and HTTP APIs. Each has dummy keys and a loopback endpoint."""

import asyncio
import io
import json
import socket
from types import SimpleNamespace

import pytest
from pytest import importorskip as need  # noqa: PT013

from aioresilient import is_transient
from tests.support.environment import dead_url
from tests.support.listener import Listener
from tests.support.verdicts import error_of, transient, wait_after
from tests.support.wire import read_request


class Api(Listener):
    """Gives every request the reply last set by `answer`. With none, it hangs up."""

    reply = b""

    def answer(self, status, body="", headers=None, missing=0):
        body = body if isinstance(body, str) else json.dumps(body)
        fields = {"Content-Type": "application/json", "Connection": "close", **(headers or {})}
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        length = len(body) + missing
        self.reply = f"HTTP/1.1 {status} X\r\n{head}Content-Length: {length}\r\n\r\n{body}".encode()

    def converse(self, sock, number):
        with sock.makefile("rb") as reader:
            read_request(reader, number)
            sock.sendall(self.reply)
            sock.shutdown(socket.SHUT_WR)
            reader.read()  # To close on an unread body would reset the connection.


@pytest.fixture
def api():
    with Api() as api:
        yield api


def aws(service, url):
    config = need("botocore.config").Config(retries={"total_max_attempts": 1})
    return need("boto3").client(service, "us-east-1", endpoint_url=url, config=config)


def with_botocore(url):
    aws("s3", url).get_object(Bucket="bucket", Key="key")["Body"].read()


def with_openai(url, **options):
    client = need("openai").OpenAI(api_key="dummy", base_url=url, max_retries=0)
    return client.chat.completions.create(model="model", messages=[], **options)


def with_anthropic(url, **options):
    client = need("anthropic").Anthropic(api_key="dummy", base_url=url, max_retries=0)
    return client.messages.create(model="model", messages=[], max_tokens=1, **options)


def with_azure(url):
    client = need("azure.core").PipelineClient(url, policies=[])
    reply = client.send_request(need("azure.core.rest").HttpRequest("GET", url))
    reply.raise_for_status()


def with_google(url):
    raise need("google.api_core.exceptions").from_http_response(need("requests").get(url))


def with_urllib3(url):
    retries = need("urllib3").Retry(0, status_forcelist=range(400, 600))
    need("urllib3").request("GET", url, retries=retries)


def with_requests_adapter(url):
    retries = need("urllib3").Retry(0, status_forcelist=range(400, 600))
    with need("requests").Session() as session:
        session.mount("http://", need("requests.adapters").HTTPAdapter(max_retries=retries))
        session.get(url)


def with_elasticsearch(url):
    with need("elasticsearch").Elasticsearch(url, max_retries=0) as client:
        client.info()


async def with_tornado(url):
    await need("tornado.httpclient").AsyncHTTPClient().fetch(url)


def with_tenacity(url):
    tenacity = need("tenacity")
    tenacity.Retrying(stop=tenacity.stop_after_attempt(1))(with_azure, url)


TELL_THE_WAIT = [
    with_botocore,
    with_openai,
    with_anthropic,
    with_azure,
    with_google,
    with_elasticsearch,
    with_tornado,
    with_tenacity,
]
CLIENTS = [*TELL_THE_WAIT, with_urllib3, with_requests_adapter]


@pytest.mark.parametrize("call", CLIENTS)
def test_a_lost_connection_is_transient_and_a_bad_certificate_is_not(call, api, make_server):
    assert transient(call, dead_url())
    assert transient(call, api.url)
    api.answer(200, "{", missing=10)
    assert transient(call, api.url)
    assert not transient(call, make_server(tls=True).url)


@pytest.mark.parametrize("call", CLIENTS)
def test_a_status_decides(call, api):
    verdicts = {}
    for status in (400, 403, 404, 429, 501, 503):
        api.answer(status, {})
        verdicts[status] = transient(call, api.url)
    assert [status for status in verdicts if verdicts[status]] == [429, 503]


@pytest.mark.parametrize("call", TELL_THE_WAIT)
def test_the_servers_wait_is_honoured(call, api):
    api.answer(429, {}, {"retry-after-ms": 7000, "Retry-After": 9})
    assert wait_after(error_of(call, api.url)) == 7


@pytest.mark.parametrize("call", [with_openai, with_anthropic, with_azure])
def test_a_connection_error_that_wraps_a_bad_url_is_permanent(call):
    assert not transient(call, "nonsense://127.0.0.1")


@pytest.mark.parametrize(
    ("code", "reasons", "expected"),
    [
        ("ProvisionedThroughputExceededException", [], True),
        ("ThrottlingException", [], True),
        ("TransactionConflictException", [], True),
        ("TransactionCanceledException", ["None", "TransactionConflict"], True),
        ("TransactionCanceledException", ["ThrottlingError", "ConditionalCheckFailed"], False),
        ("ConditionalCheckFailedException", [], False),
        ("ExpiredTokenException", [], False),
    ],
)
def test_an_aws_code_outranks_status_400(api, code, reasons, expected):
    api.answer(400, {"__type": code, "CancellationReasons": [{"Code": each} for each in reasons]})
    write = aws("dynamodb", api.url).transact_write_items
    assert transient(write, TransactItems=[{}]) is expected


@pytest.mark.parametrize(("code", "expected"), [("RequestTimeout", True), ("BadDigest", False)])
def test_boto3s_managed_transfers(api, tmp_path, code, expected):
    client = aws("s3", api.url)
    (tmp_path / "empty").touch()
    api.answer(400, f"<Error><Code>{code}</Code></Error>")
    assert transient(client.upload_file, tmp_path / "empty", "bucket", "key") is expected
    api.answer(200, "cut", missing=10)
    assert transient(client.download_fileobj, "bucket", "key", io.BytesIO())
    assert not transient(client.get_object, Bucket="bucket")


def test_a_spent_quota_is_permanent(api):
    for code, expected in (("insufficient_quota", False), ("rate_limit_exceeded", True)):
        api.answer(429, {"error": {"type": code, "code": code}})
        assert transient(with_openai, api.url) is expected


@pytest.mark.parametrize("call", [with_openai, with_anthropic])
def test_the_servers_advice_outranks_the_status(call, api):
    api.answer(503, {}, {"x-should-retry": "false"})
    assert not transient(call, api.url)
    api.answer(409, {}, {"x-should-retry": "true"})
    assert transient(call, api.url)


@pytest.mark.parametrize(
    ("call", "kind", "expected"),
    [
        (with_openai, "server_error", True),
        (with_openai, "invalid_request_error", False),
        (with_anthropic, "overloaded_error", True),
        (with_anthropic, "invalid_request_error", False),
    ],
)
def test_an_error_in_the_middle_of_a_stream(api, call, kind, expected):
    event = f"event: error\ndata: {json.dumps({'type': 'error', 'error': {'type': kind}})}\n\n"
    api.answer(200, event, {"Content-Type": "text/event-stream"})
    assert transient(list, call(api.url, stream=True)) is expected


def test_googles_rate_limit_with_status_403_and_its_own_retries(api):
    api.answer(403, {"error": {"errors": [{"reason": "userRateLimitExceeded"}]}})
    assert transient(with_google, api.url)
    own = need("google.api_core.retry").Retry(lambda _: True, timeout=0)
    assert transient(own(with_google), api.url)


@pytest.mark.parametrize(("status", "expected"), [(503, True), (400, False)])
def test_refreshing_a_google_token(api, monkeypatch, status, expected):
    monkeypatch.setattr(need("google.auth._exponential_backoff"), "time", SimpleNamespace(sleep=id))
    credentials = need("google.oauth2.credentials").Credentials(
        None, refresh_token="dummy", token_uri=api.url, client_id="dummy", client_secret="dummy"
    )
    api.answer(status, {"error": "no"})
    request = need("google.auth.transport.requests").Request()
    assert transient(credentials.refresh, request) is expected


@pytest.mark.parametrize("module", ["httpx", "httpx2", "requests"])
@pytest.mark.parametrize(("status", "expected"), [(503, True), (407, False)])
def test_a_proxy_that_refuses_a_tunnel(api, monkeypatch, module, status, expected):
    monkeypatch.setenv("https_proxy", api.url)
    api.answer(status)
    assert transient(need(module).get, dead_url().replace("http", "https")) is expected


@pytest.mark.one_loop
@pytest.mark.parametrize(
    ("code", "expected"),
    [(None, True), (1001, True), (1011, True), (1013, True), (1000, False), (1008, False)],
)
async def test_a_websocket_that_closes(code, expected):
    websockets = need("websockets")

    async def close(connection):
        await connection.recv()
        await connection.close(code) if code else connection.transport.abort()

    async with websockets.serve(close, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        async with websockets.connect(f"ws://127.0.0.1:{port}") as client:
            await client.send("hello")
            [error] = await asyncio.gather(client.recv(), return_exceptions=True)
    assert isinstance(error, websockets.ConnectionClosed)
    assert is_transient(error) is expected


def test_a_websockets_handshake(api):
    async def connect():
        await need("websockets").connect(api.url.replace("http", "ws"))

    assert transient(connect)
    api.answer(503, headers={"Retry-After": 7, "Vary": "a", "vary": "b"})
    assert wait_after(error_of(connect)) == 7
    api.answer(403)
    assert not transient(connect)
