"""Which errors are transient, by top-level package and class, so that no client is imported.

The nearest class in an error's MRO that has a rule decides. A rule is a verdict, or a function of
the error that gives one. Where there is no rule, or it gives None, `classify` goes on to the
error's HTTP status, its errno, and then the error that it wraps.
"""

import re
import traceback
from collections.abc import Callable
from typing import Any

from aioresilient._retry import error_codes
from aioresilient._retry.chain import wrapped
from aioresilient._retry.replies import TRANSIENT_STATUSES

Rule = bool | Callable[[Any], bool | None]


def _says(pattern: str) -> Rule:
    """For errors that have no code: transient if the text matches."""
    return lambda error: bool(re.search(pattern, str(error))) or None


def _status_in_text(pattern: str, otherwise: bool | None = None) -> Rule:
    def rule(error: BaseException) -> bool | None:
        match = re.search(pattern, str(error))
        return int(match[1]) in TRANSIENT_STATUSES if match else otherwise

    return rule


def _as_its_cause(error: BaseException) -> bool | None:
    """For a "connection error" that wraps whatever its transport raised, even a bad URL."""
    return wrapped(error) is None or None


def _ended_a_connection(error: EOFError) -> bool | None:
    """Some clients raise a bare `EOFError` when the server hangs up, as a cut file does."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    package = frame.f_globals["__name__"].partition(".")[0]
    return package in {"ftplib", "nntplib", "paramiko", "telnetlib", "websockets"} or None


def _of(packages: str, **rules: Rule) -> dict[str, Rule]:
    return {f"{each}.{name}": rule for each in packages.split() for name, rule in rules.items()}


RULES: dict[str, Rule] = {
    # The engine has retried already, and an open circuit is there to fail fast.
    **_of("aioresilient", RetryAfter=True, TransferError=False, CircuitOpenError=False),
    # The standard library
    **_of(
        "builtins",
        ConnectionError=True,
        TimeoutError=True,
        EOFError=_ended_a_connection,
        OSError=_status_in_text(r"^Tunnel connection failed: (\d+)"),
    ),
    **_of("asyncio", IncompleteReadError=True),
    **_of("ftplib", error_temp=True),
    **_of("http", BadStatusLine=True, IncompleteRead=True),
    **_of("imaplib", abort=True, error=_says(r"\[(INUSE|UNAVAILABLE)\]")),
    **_of("mailbox", ExternalClashError=True),
    **_of("multiprocessing", TimeoutError=True),
    **_of("nntplib", NNTPTemporaryError=_says(r"^(400|403|436)")),
    **_of("poplib", error_proto=_says(r"-ERR (EOF|\[(IN-USE|LOGIN-DELAY|SYS/TEMP))")),
    **_of(
        "smtplib",
        SMTPServerDisconnected=True,
        SMTPResponseException=lambda error: error.smtp_code // 100 == 4,
        SMTPRecipientsRefused=lambda error: {c // 100 for c, _ in error.recipients.values()} == {4},
    ),
    **_of("socket", gaierror=True, herror=lambda error: error.errno == 2),  # TRY_AGAIN
    **_of("sqlite3", OperationalError=_says(r"^database (\w+ )?is locked|^locking protocol")),
    **_of(
        "ssl",
        SSLEOFError=True,
        SSLSyscallError=True,
        SSLZeroReturnError=True,
        SSLError=_says("ALERT_INTERNAL_ERROR|BAD_RECORD_MAC|UNEXPECTED_EOF"),
    ),
    **_of("subprocess", TimeoutExpired=True),
    **_of("urllib", ContentTooShortError=True),
    **_of("xmlrpc", ProtocolError=lambda error: error.errcode in TRANSIENT_STATUSES),
    # HTTP and other transports
    **_of(
        "aiohttp",
        ClientConnectionError=True,
        ClientPayloadError=True,
        ServerFingerprintMismatch=False,
    ),
    **_of("anyio", IncompleteRead=True),
    **_of("grpc", RpcError=error_codes.grpc, FutureTimeoutError=True),
    **_of(
        "httpcore httpcore2 httpx httpx2",
        NetworkError=True,
        ProxyError=_status_in_text(r"^(\d{3}) ", otherwise=True),
        RemoteProtocolError=True,
        TimeoutException=True,
    ),
    **_of(
        "paramiko",
        NoValidConnectionsError=True,
        SSHException=_says("Error reading SSH protocol banner|connection dropped|[Tt]imeout"),
    ),
    **_of(
        "requests",
        ChunkedEncodingError=True,
        ConnectionError=True,
        ProxyError=_as_its_cause,
        Timeout=True,
    ),
    **_of(
        "tornado",
        HTTPClientError=lambda error: error.code in {*TRANSIENT_STATUSES, 599},  # 599: no reply
        StreamClosedError=True,
    ),
    **_of(
        "urllib3",
        EmptyPoolError=True,
        ProtocolError=True,
        ResponseError=_status_in_text(r"^too many (\d+) error"),
        ResponseNotChunked=False,
        TimeoutError=True,
    ),
    **_of("websockets", ConnectionClosed=error_codes.websocket),
    # Clouds and APIs
    **_of(
        "anthropic openai",
        APIConnectionError=_as_its_cause,
        APITimeoutError=True,
        APIError=error_codes.model_api,
    ),
    **_of(
        "anthropic",
        ContractSpendLimitReachedError=False,
        EnforcedSpendLimitReachedError=False,
        RetryableError=True,
    ),
    **_of(
        "azure",
        IncompleteReadError=True,
        ServiceRequestError=_as_its_cause,
        ServiceResponseError=_as_its_cause,
    ),
    **_of(
        "botocore",
        ChecksumError=True,
        ClientError=error_codes.aws,
        ConnectionError=True,
        HTTPClientError=True,
        IncompleteReadError=True,
    ),
    **_of(
        "google",
        Aborted=True,
        DataLoss=False,
        GoogleAPICallError=error_codes.google,
        GoogleAuthError=lambda error: error.retryable or None,
    ),
    **_of("huggingface_hub", EgressLimitError=False, OfflineModeIsEnabled=False),
    # Databases
    **_of("asyncpg", PostgresError=error_codes.postgres, InterfaceError=error_codes.postgres),
    **_of("elastic_transport", ConnectionError=True, ConnectionTimeout=True),
    **_of("psycopg psycopg2", Error=error_codes.postgres),
    **_of("psycopg", ConnectionTimeout=True),
    **_of("psycopg2", PoolError=_says("exhausted"), TransactionRollbackError=True),
    **_of("psycopg_pool", PoolTimeout=True, TooManyRequests=True),
    **_of("pymongo", ConnectionFailure=True, PyMongoError=error_codes.mongo),
    **_of("pymysql MySQLdb", MySQLError=error_codes.mysql),
    **_of(
        "redis valkey",
        AuthenticationError=False,
        AuthorizationError=False,
        ClusterDownError=True,
        ConnectionError=True,
        ReadOnlyError=True,  # The primary has become a replica.
        ResponseError=_says(r"^(BUSY|NOREPLICAS) "),
        SlotNotCoveredError=True,
        TimeoutError=True,
        TryAgainError=True,
        WatchError=True,
    ),
    **_of(
        "sqlalchemy",
        DBAPIError=lambda error: error.connection_invalidated or None,
        DisconnectionError=True,
        TimeoutError=True,
    ),
    # Brokers
    **_of(
        "aiokafka kafka", KafkaError=lambda error: error.retriable or None, KafkaTimeoutError=True
    ),
    **_of(
        "aiormq",
        AuthenticationError=False,
        ConnectionNotAllowed=False,
        ProbableAuthenticationError=False,
    ),
    **_of("cimpl confluent_kafka", KafkaException=error_codes.librdkafka),
    **_of(
        "pika",
        # Most of its other subclasses are refusals and misuse.
        AMQPConnectionError=lambda error: type(error).__name__ == "AMQPConnectionError",
        AMQPHeartbeatTimeout=True,
        ConnectionBlockedTimeout=True,
        ConnectionClosedByBroker=lambda error: error.reply_code == 320,  # CONNECTION_FORCED
        IncompatibleProtocolError=_says("StreamLostError"),
        StreamLostError=True,
    ),
}

THROTTLING_RULES: dict[str, Callable[[Any], bool]] = {
    "botocore.ClientError": error_codes.aws_throttles,
    "grpc.RpcError": lambda error: error.code().name == "RESOURCE_EXHAUSTED",
}
"""How the protocols that have no status 429 say the same."""
