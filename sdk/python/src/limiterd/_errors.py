"""What can go wrong, and logging it."""

import logging
import time
from typing import TYPE_CHECKING

import grpc

if TYPE_CHECKING:
    from ._results import Decision


class Error(Exception):
    """A call that gave no result."""


class Unavailable(Error):
    """No daemon answered in time. The call may have counted."""


class Unauthorized(Error):
    """The token is missing or wrong, or the call is outside its role or scope."""


class NotFound(Error):
    """There is no such policy."""


class InvalidArgument(Error):
    """A field is outside what is accepted, as a key that is empty or too long."""


class RateLimited(Error):
    """A lease or an outgoing request was denied."""

    def __init__(self, decision: "Decision") -> None:
        super().__init__(decision)
        self.decision = decision

    def __str__(self) -> str:
        return f"denied by limiterd: {self.decision.reason}"


_KINDS: dict[grpc.StatusCode, type[Error]] = {
    grpc.StatusCode.UNAUTHENTICATED: Unauthorized,
    grpc.StatusCode.PERMISSION_DENIED: Unauthorized,
    grpc.StatusCode.NOT_FOUND: NotFound,
    grpc.StatusCode.INVALID_ARGUMENT: InvalidArgument,
    grpc.StatusCode.OUT_OF_RANGE: InvalidArgument,
    grpc.StatusCode.FAILED_PRECONDITION: Error,
    grpc.StatusCode.RESOURCE_EXHAUSTED: Error,
    grpc.StatusCode.UNIMPLEMENTED: Error,
}


def from_status(address: str, status: grpc.RpcError) -> Error:
    """A connection that breaks can end a call with any of the other codes."""
    kind = _KINDS.get(status.code(), Unavailable)
    return kind(f"limiterd at {address}: {status.code().name}: {status.details()}")


def is_answer(code: grpc.StatusCode) -> bool:
    """Whether the daemon gave it, and not a deadline or a broken connection."""
    return code == grpc.StatusCode.OK or code in _KINDS


_logged_at: dict[tuple[str, type], float] = {}


def log(consequence: str, error: Exception) -> None:
    """Each kind is logged once a second at most, since it can come with every request."""
    now, kind = time.monotonic(), (consequence, type(error))
    if now - _logged_at.get(kind, now - 1) >= 1:
        _logged_at[kind] = now
        logging.getLogger("limiterd").error("%s: %s", consequence, error)


def log_failure(fail_open: bool, error: Error) -> None:
    log("allowing without a verdict" if fail_open else "refusing without a verdict", error)
