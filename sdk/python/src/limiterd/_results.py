"""Requests and results. Times are in seconds, and moments count from the Unix epoch."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field

from ._errors import Unavailable


@dataclass(frozen=True, slots=True)
class Request:
    """One item of a batch, a stream or a settlement. The fields are those of `Client.allow`."""

    key: str
    _: KW_ONLY
    policy: str = ""
    cost: int = 1
    tier: str = ""
    priority: str = ""
    options: Mapping[str, str] | None = None
    request_id: str = ""
    dry_run: bool = False
    now: float | None = None
    charged_at: float | None = None
    """For a refund, as in `Client.refund`."""


@dataclass(slots=True)
class Decision:
    """A verdict. It is true if the request is allowed."""

    allowed: bool
    reason: str | None = None
    """Why it was denied, or would have been under a shadow policy: `over_limit`, `blocked` and so
    on. It is `unavailable` if no daemon answered."""
    message: str = ""
    limit: int = 0
    window: float = 0.0
    remaining: int = 0
    used: int = 0
    credit: int | None = None
    crossed: tuple[int, ...] = ()
    """The thresholds that this request took the key to or past, as percentages."""
    retry_after: float | None = None
    """When the same request will be allowed, if waiting helps."""
    reset_after: float = 0.0
    delay: float = 0.0
    """Under a pacing strategy, how long to wait before going ahead."""
    waited: float = 0.0
    decided_at: float = 0.0
    tier: str = ""
    lease_id: str = ""
    duplicate: bool = False
    exempt: bool = False
    estimated: bool = False
    degraded: bool = False
    """It was decided without the usual state, by a daemon or else by this client."""
    headers: dict[str, str] = field(default_factory=dict)
    error: Unavailable | None = None
    """Set if no daemon answered. `allowed` is then the client's `fail_open`."""

    def __bool__(self) -> bool:
        return self.allowed


@dataclass(slots=True)
class Batch:
    """The verdicts of several requests. It is true if all are allowed."""

    allowed: bool
    decisions: list[Decision]
    retry_after: float | None = None
    delay: float = 0.0
    headers: dict[str, str] = field(default_factory=dict)
    error: Unavailable | None = None

    def __bool__(self) -> bool:
        return self.allowed


@dataclass(slots=True)
class Balance:
    """A key after a charge or a refund."""

    limit: int
    remaining: int
    used: int
    credit: int | None
    crossed: tuple[int, ...]
    reset_after: float
    decided_at: float
    duplicate: bool
    degraded: bool


@dataclass(slots=True)
class Settled:
    charges: list[Balance]
    refunds: list[Balance]


@dataclass(slots=True)
class Credited:
    credit: int
    remaining: int
    duplicate: bool


@dataclass(slots=True)
class Period:
    """What a key used in a period that has ended."""

    starts_at: float
    ends_at: float
    used: int
    credit_used: int
    tier: str


@dataclass(slots=True)
class KeyState:
    strategy: str
    source: str
    """Where its limit comes from: `policy`, `tier` or `override`."""
    tier: str
    limit: int
    remaining: int
    used: int
    credit: int | None
    retry_after: float | None
    reset_after: float
    periods: list[Period]
    degraded: bool
