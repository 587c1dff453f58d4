"""What the ASGI and WSGI middleware share: from a request to limits, and from a verdict back."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from http import HTTPStatus
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any, TypedDict

from ._errors import Error, InvalidArgument, log, log_failure
from ._results import Batch, Decision, Request

MOST_BYTES = 1024


class Headers(Mapping[str, str]):
    """Names match in any case, and the values of one name are joined by commas."""

    def __init__(self, pairs: Iterable[tuple[str, bytes]]) -> None:
        self._values: dict[str, list[bytes]] = {}
        for name, value in pairs:
            self._values.setdefault(name.lower(), []).append(value)

    def __getitem__(self, name: str) -> str:
        return b", ".join(self._values[name.lower()]).decode(errors="replace")

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


class HttpRequest(dict[str, Any]):
    """An incoming request. Its items are those of the ASGI scope, or of the WSGI environ."""

    def __init__(
        self, items: Mapping[str, Any], method: str, path: str, peer: str, headers: Headers
    ) -> None:
        super().__init__(items)
        self.method, self.path, self.headers = method, path, headers
        self.peer = peer
        """The address that the connection came from."""


def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(re.sub(r"^\[(.*)\].*|^([^:]*):\d+$", r"\1\2", text.strip()))
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def client_address(*trusted_proxies: str) -> Callable[[HttpRequest], str]:
    """A key by the client's address, which the client cannot forge.

    X-Forwarded-For is read from its end, and only as far as it was written by `trusted_proxies`,
    which are addresses or ranges. A Unix socket counts as 127.0.0.1.
    """
    networks = [ip_network(it, strict=False) for it in trusted_proxies]

    def key(request: HttpRequest) -> str:
        address = _address(request.peer) or IPv4Address("127.0.0.1")
        for hop in reversed(request.headers.get("x-forwarded-for", "").split(",")):
            if not any(address in it for it in networks) or not (earlier := _address(hop)):
                break
            address = earlier
        return str(address)

    return key


_BY_PEER = client_address()


@dataclass(frozen=True)
class Limit:
    """One limit on each request. Its cost, tier and priority may be functions of the request."""

    policy: str = ""
    key: Callable[[HttpRequest], str | None] = _BY_PEER
    """A request for which it gives nothing is limited by its peer's address."""
    _: KW_ONLY
    cost: int | Callable[[HttpRequest], int] = 1
    tier: str | Callable[[HttpRequest], str | None] = ""
    priority: str | Callable[[HttpRequest], str | None] = ""
    skip: Callable[[HttpRequest], bool] | None = None
    """Whether this limit leaves a request alone."""

    def _request(self, request: HttpRequest) -> Request:
        def text(given: str | Callable[[HttpRequest], str | None]) -> str:
            value = (given(request) if callable(given) else given) or ""
            # What gRPC cannot carry must not be a way round the limit.
            return value[: MOST_BYTES + 1].encode(errors="replace").decode()

        cost = self.cost(request) if callable(self.cost) else self.cost
        if not 0 <= cost < 2**64:
            raise InvalidArgument(f"a cost cannot be {cost}")
        key, tier = text(self.key) or _BY_PEER(request), text(self.tier)
        return Request(key, policy=self.policy, cost=cost, tier=tier, priority=text(self.priority))


class LimitArguments(TypedDict, total=False):
    """The fields of a `Limit`."""

    policy: str
    key: Callable[[HttpRequest], str | None]
    cost: int | Callable[[HttpRequest], int]
    tier: str | Callable[[HttpRequest], str | None]
    priority: str | Callable[[HttpRequest], str | None]
    skip: Callable[[HttpRequest], bool]


@dataclass
class Verdict:
    """What becomes of one request. The default lets it by."""

    refusal: HTTPStatus | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    delay: float = 0.0
    leases: Sequence[tuple[Request, Decision]] = ()

    @classmethod
    def of(cls, requests: Sequence[Request], batch: Batch) -> "Verdict":
        leases = [it for it in zip(requests, batch.decisions, strict=True) if it[1].lease_id]
        refusal = HTTPStatus.SERVICE_UNAVAILABLE if batch.error else HTTPStatus.TOO_MANY_REQUESTS
        return cls(None if batch.allowed else refusal, batch.headers, batch.delay, leases)

    @classmethod
    def after(cls, error: Error, fail_open: bool) -> "Verdict":
        # Else a key that is too long would be a way round the limit.
        if isinstance(error, InvalidArgument):
            log("refusing a request", error)
            return cls(HTTPStatus.BAD_REQUEST)
        log_failure(fail_open, error)
        return cls(None if fail_open else HTTPStatus.SERVICE_UNAVAILABLE)


class Limits:
    """A middleware's limits: those of a list, or else the one that its arguments describe."""

    def __init__(self, limits: Sequence[Limit] | None, one: LimitArguments) -> None:
        if limits is not None and one:
            raise TypeError(f"with limits, {', '.join(one)} goes in each Limit")
        self._all = [Limit(**one)] if limits is None else limits

    def requests(self, request: HttpRequest) -> list[Request]:
        return [it._request(request) for it in self._all if not (it.skip and it.skip(request))]
