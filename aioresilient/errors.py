"""Every exception that aioresilient defines.

::

    TransferError
        ManifestError        a source, listing or manifest that cannot be accepted
        NotFoundError        no such repository, revision or file, or not cached while offline
        AccessDeniedError    token, gate, allowance or certificate
        IntegrityError       the bytes do not match their digest
        DiskError            full, over quota or not writable
        UnavailableError     gave up
    CircuitOpenError         a circuit breaker refused the call

A deadline that passes raises the built-in `TimeoutError`. A transfer raises one plain error, never
an `ExceptionGroup`, and its message is one sentence that says what to do.
"""

__all__ = [
    "AccessDeniedError",
    "CircuitOpenError",
    "DiskError",
    "IntegrityError",
    "ManifestError",
    "NotFoundError",
    "TransferError",
    "UnavailableError",
]


class TransferError(Exception):
    """A transfer failed, and no retry within its limits would have helped."""


class ManifestError(TransferError):
    """A source, listing or manifest cannot be accepted. Nothing was written."""


class NotFoundError(TransferError):
    """The repository, revision or file does not exist, or is not cached while offline."""


class AccessDeniedError(TransferError):
    """A token, gate, download allowance or certificate stands in the way."""


class IntegrityError(TransferError):
    """The bytes do not match their digest, size or version. They were not published."""


class DiskError(TransferError):
    """The destination is full, over quota or not writable. What has arrived is kept."""


class UnavailableError(TransferError):
    """The source made no progress for too long. What has arrived is kept."""


class CircuitOpenError(Exception):
    """A circuit breaker is open, so the call was not made."""

    retry_after: float = 0.0
    """Seconds until the breaker lets a probe through, or 0 while a probe is under way."""
