"""The rules of `rules.py` that read an error's code: one for each protocol or family of APIs."""

import re
from typing import Any

from aioresilient._retry.replies import TRANSIENT_STATUSES, headers_of
from aioresilient._retry.wait_headers import GRPC_PUSHBACK

# Most come with status 400. In lower case, since event streams write them differently.
_AWS_THROTTLING = (
    "throttl|^(slowdown|toomanyrequests|provisionedthroughputexceeded"
    "|(bandwidth|request)limitexceeded)(exception)?$"
    "|^limitexceededexception$"  # Not IAM's "LimitExceeded", which is a fixed quota.
)
_AWS_CODES = {
    "conditionalrequestconflict",
    "idpcommunicationerror",
    "internalerror",
    "internalserverexception",
    "modelstreamerrorexception",
    "operationaborted",
    "priorrequestnotcomplete",
    "requesttimeout",
    "serviceunavailable",
    "transactionconflict",
    "transactioninprogress",
}
_GRPC_CODES = {"ABORTED", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED", "UNAVAILABLE"}
_GOOGLE_REASONS = {"rateLimitExceeded", "userRateLimitExceeded"}
_MODEL_API_TYPES = {"api_error", "overloaded_error", "rate_limit_error", "server_error"}

_SQLSTATES = (
    "080.."  # The connection failed.
    "|40001|40P01|55P03"  # A serialization failure, a deadlock, a lock that was not granted.
    "|53200|53300"  # Out of memory or of connections.
    "|57P0[1235]|25P03"  # The server is stopping or starting, or has ended an idle session.
)
# libpq has no code for a failure to connect. Its text names each address that it tried.
_LIBPQ_REFUSED = r"authentication failed|does not exist|pg_hba\.conf|no password|permission denied"
_LIBPQ_LOST = (
    r"connection (refused|reset|timed out|not open|(is|has been|already|was) (closed|lost))"
    r"|closed the connection|terminating connection|no connection to the server|timeout expired"
    r"|SSL SYSCALL|could not (send|receive) data|unexpected eof|is the server running"
    r"|(resolve|translate) host|database system is|too many (clients|connections)"
    r"|connection slots|no more connections"
)
_MYSQL_CODES = {
    *(1040, 1203),  # Too many connections.
    *(1205, 1213),  # A lock's timeout, a deadlock.
    *(1053, 1158, 1159, 1160, 1161, 1927, 2002, 2003, 2006, 2013, 4031),  # No connection.
}
_MONGO_LABELS = ("RetryableError", "RetryableWriteError", "TransientTransactionError")
_MONGO_CODES = {
    *(6, 7, 89, 9001),  # The network between its nodes.
    *(91, 134, 189, 262, 10107, 11600, 11602, 13435, 13436),  # A shutdown or an election.
    *(24, 112),  # A lock's timeout, a write conflict.
}
_LIBRDKAFKA_CODES = (
    r"_(ALL_BROKERS_DOWN|MSG_TIMED_OUT|RESOLVE|TIMED_OUT|TIMED_OUT_QUEUE|TRANSPORT|WAIT_COORD)"
    r"|(COORDINATOR|LEADER)_NOT_AVAILABLE|NOT_(COORDINATOR|ENOUGH_REPLICAS|LEADER_FOR_PARTITION)"
    r"|NETWORK_EXCEPTION|REQUEST_TIMED_OUT"
)
_WEBSOCKET_CODES = {1001, 1006, 1011, 1012, 1013, 1014}
"""Going away, lost, the server's error, a restart, overload, a bad gateway."""


def aws(error: Any) -> bool | None:
    return all(map(_is_aws_transient, _aws_codes(error))) or None


def aws_throttles(error: Any) -> bool:
    return all(re.search(_AWS_THROTTLING, code) for code in _aws_codes(error))


def _aws_codes(error: Any) -> list[str]:
    # DynamoDB gives a reason for each item of a transaction that it cancelled.
    reasons = {each.get("Code") for each in error.response.get("CancellationReasons", ())}
    codes = reasons - {"None", None} or {error.response.get("Error", {}).get("Code") or ""}
    return [code.lower() for code in codes]


def _is_aws_transient(code: str) -> bool:
    names = {code, code.removesuffix("exception")}
    return bool(re.search(_AWS_THROTTLING, code) or names & _AWS_CODES)


def grpc(error: Any) -> bool:
    if not headers_of(error).get(GRPC_PUSHBACK, "0").isdecimal():
        return False  # A negative or unreadable push-back means "do not retry".
    code, details = error.code().name, error.details() or ""
    if code == "INTERNAL":
        return "RST_STREAM" in details
    return code in _GRPC_CODES and "larger than max" not in details


def google(error: Any) -> bool | None:
    if hasattr(error.response, "trailing_metadata"):
        return grpc(error.response)
    reasons = {each.get("reason") for each in error.errors if isinstance(each, dict)}
    return error.code in TRANSIENT_STATUSES or bool(reasons & _GOOGLE_REASONS)


def model_api(error: Any) -> bool | None:
    """OpenAI's and Anthropic's. An error in the middle of a stream has a type but no status."""
    body = error.body if isinstance(error.body, dict) else {}
    detail = body["error"] if isinstance(body.get("error"), dict) else body
    if "insufficient_quota" in (detail.get("code"), detail.get("type")):
        return False
    if (advice := headers_of(error).get("x-should-retry")) in ("true", "false"):
        return advice == "true"
    in_stream = getattr(error, "status_code", 200) == 200
    return detail.get("type") in _MODEL_API_TYPES if in_stream else None


def postgres(error: Any) -> bool | None:
    if state := getattr(error, "sqlstate", None) or getattr(error, "pgcode", None):
        return bool(re.fullmatch(_SQLSTATES, state))
    if re.search(_LIBPQ_REFUSED, str(error), re.IGNORECASE):
        return False
    return bool(re.search(_LIBPQ_LOST, str(error), re.IGNORECASE)) or None


def mysql(error: Any) -> bool:
    return error.args[0] in _MYSQL_CODES


def mongo(error: Any) -> bool | None:
    labelled = any(map(error.has_error_label, _MONGO_LABELS))
    return labelled or getattr(error, "code", None) in _MONGO_CODES or None


def librdkafka(error: Any) -> bool:
    reason = error.args[0]
    return reason.retriable() or bool(re.fullmatch(_LIBRDKAFKA_CODES, reason.name()))


def websocket(error: Any) -> bool:
    first = error.sent if error.rcvd is None or error.rcvd_then_sent is False else error.rcvd
    return first is None or first.code in _WEBSOCKET_CODES
