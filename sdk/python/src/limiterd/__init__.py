"""The client of limiterd, the rate-limiter daemon."""

from ._client import AsyncClient, Client
from ._errors import (
    Error,
    InvalidArgument,
    NotFound,
    RateLimited,
    Unauthorized,
    Unavailable,
)
from ._leases import AsyncLease, Lease
from ._results import Balance, Batch, Credited, Decision, KeyState, Period, Request, Settled
from ._web import HttpRequest, Limit, client_address

__all__ = [
    "AsyncClient",
    "AsyncLease",
    "Balance",
    "Batch",
    "Client",
    "Credited",
    "Decision",
    "Error",
    "HttpRequest",
    "InvalidArgument",
    "KeyState",
    "Lease",
    "Limit",
    "NotFound",
    "Period",
    "RateLimited",
    "Request",
    "Settled",
    "Unauthorized",
    "Unavailable",
    "client_address",
]
