"""Each call as a message and a way to read its answer, for both kinds of client to send."""

import uuid
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ._errors import InvalidArgument, NotFound, Unavailable
from ._results import Balance, Batch, Credited, Decision, KeyState, Period, Request, Settled
from .v1 import limiter_pb2 as pb

T = TypeVar("T")

_REASONS = {number: name.removeprefix("REASON_").lower() for name, number in pb.Reason.items()}


@dataclass(slots=True)
class Call(Generic[T]):
    method: str
    message: Any
    read: Callable[[Any], T]
    is_repeatable: bool = True
    """Whether it counts once however often it is sent."""
    max_wait: float = 0.0
    unanswered: Callable[[bool, Unavailable], T] | None = None
    """Its result if no daemon answers, given whether to fail open. Without one, that is raised."""


def new_id() -> str:
    return uuid.uuid4().hex


def allow(
    key: str,
    *,
    policy: str = "",
    cost: int = 1,
    tier: str = "",
    priority: str = "",
    options: Mapping[str, str] | None = None,
    request_id: str = "",
    dry_run: bool = False,
    now: float | None = None,
    max_wait: float = 0.0,
    with_headers: bool = False,
) -> Call[Decision]:
    """Decides one request, and counts it if it is allowed.

    It waits up to `max_wait` for its turn. With a `request_id` it counts once, and is resent if
    its daemon fails. If no daemon answers, the result has an `error`.
    """
    message = pb.AllowRequest(key=key, policy=policy, cost=cost)
    # Setting a field takes time even if it stays empty.
    if tier or priority or options or request_id or dry_run or with_headers or now is not None:
        message.tier, message.priority, message.request_id = tier, priority, request_id
        message.dry_run, message.with_headers = dry_run, with_headers
        message.MergeFrom(pb.AllowRequest(options=options, now_sec=now))
    if max_wait:
        message.max_wait_sec, message.request_id = max_wait, request_id or new_id()
    is_repeatable = bool(request_id or max_wait or dry_run)
    return Call("Allow", message, decision, is_repeatable, max_wait, _unanswered)


def allow_all(
    requests: Iterable[Request], *, max_wait: float = 0.0, with_headers: bool = False
) -> Call[Batch]:
    """Decides up to 1,000 requests as one: all are counted, or none."""
    return _batch(requests, True, max_wait, with_headers)


def allow_each(requests: Iterable[Request], *, with_headers: bool = False) -> Call[Batch]:
    """Decides up to 1,000 requests in order. One that is bad is denied, with a `message`."""
    return _batch(requests, False, 0.0, with_headers)


def charge(
    key: str,
    *,
    policy: str = "",
    cost: int = 1,
    tier: str = "",
    options: Mapping[str, str] | None = None,
    request_id: str = "",
    now: float | None = None,
) -> Call[Balance]:
    """Counts a cost, even past the limit. Give a `request_id` to try again after `Unavailable`."""
    it = Request(
        key, policy=policy, cost=cost, tier=tier, options=options, request_id=request_id, now=now
    )
    return Call("Charge", _charge(it), _balance)


def refund(
    key: str,
    *,
    policy: str = "",
    cost: int = 1,
    tier: str = "",
    options: Mapping[str, str] | None = None,
    request_id: str = "",
    now: float | None = None,
    charged_at: float | None = None,
) -> Call[Balance]:
    """Gives back what was counted at `charged_at`, which is a `decided_at`, or the newest usage."""
    it = Request(
        key,
        policy=policy,
        cost=cost,
        tier=tier,
        options=options,
        request_id=request_id,
        now=now,
        charged_at=charged_at,
    )
    return Call("Refund", _refund(it), _balance)


def settle(*, charges: Iterable[Request] = (), refunds: Iterable[Request] = ()) -> Call[Settled]:
    """Applies all of the charges and refunds, or none."""
    message = pb.SettleRequest(charges=map(_charge, charges), refunds=map(_refund, refunds))
    return Call(
        "Settle",
        message,
        lambda it: Settled([*map(_balance, it.charges)], [*map(_balance, it.refunds)]),
    )


def credit(key: str, amount: int, *, policy: str = "", request_id: str = "") -> Call[Credited]:
    """Adds to a key's credit, or takes from it, once for each `request_id`. It is an admin call."""
    request_id = request_id or new_id()
    message = pb.CreditRequest(key=key, policy=policy, amount=amount, request_id=request_id)
    return Call("Credit", message, lambda it: Credited(it.credit, it.remaining, it.duplicate))


def back_off(key: str, seconds: float, *, policy: str = "") -> Call[None]:
    """Blocks a key for up to an hour, as when the service that it stands for has answered 429."""
    return Call("BackOff", pb.BackOffRequest(key=key, policy=policy, for_sec=seconds), _nothing)


def renew(key: str, lease_id: str, *, policy: str = "", tier: str = "") -> Call[float | None]:
    """Gives how long the lease now lasts, or None if it has ended. A `Lease` does this itself."""
    message = pb.RenewRequest(key=key, policy=policy, lease_id=lease_id, tier=tier)
    return Call("Renew", message, lambda it: it.lease_sec if it.renewed else None)


def release(key: str, lease_id: str, *, policy: str = "") -> Call[bool]:
    """Ends a lease. It is false if that had ended already."""
    message = pb.ReleaseRequest(key=key, policy=policy, lease_id=lease_id)
    return Call("Release", message, lambda it: it.released)


def reset_key(key: str, *, policy: str = "") -> Call[None]:
    """Makes a key the same as a new one, but for its credit and its past periods."""
    return Call("ResetKey", pb.ResetKeyRequest(key=key, policy=policy), _nothing, False)


def get_key(
    key: str,
    *,
    policy: str = "",
    tier: str = "",
    options: Mapping[str, str] | None = None,
    now: float | None = None,
) -> Call[KeyState]:
    """Shows how a key stands, and changes nothing."""
    message = pb.GetKeyRequest(key=key, policy=policy, tier=tier, options=options, now_sec=now)
    return Call("GetKey", message, _key_state)


def list_strategies() -> Call[dict[str, str]]:
    """The description of each strategy, by its name."""
    return Call(
        "ListStrategies",
        pb.ListStrategiesRequest(),
        lambda answer: {it.name: it.description for it in answer.strategies},
    )


def item(it: Request) -> pb.AllowRequest:
    return pb.AllowRequest(
        **_common(it), priority=it.priority, request_id=it.request_id, dry_run=it.dry_run
    )


def decision(it: pb.AllowResponse) -> Decision:
    reason, crossed, headers = it.reason, it.crossed, it.headers
    return Decision(
        it.allowed,
        _REASONS.get(reason, "other") if reason else None,
        it.message,
        it.limit,
        it.window_sec,
        it.remaining,
        it.used,
        it.credit if it.HasField("credit") else None,
        tuple(crossed) if crossed else (),
        it.retry_after_sec if it.HasField("retry_after_sec") else None,
        it.reset_after_sec,
        it.delay_sec,
        it.waited_sec,
        it.decided_at_sec,
        it.tier,
        it.lease_id,
        it.duplicate,
        it.exempt,
        it.estimated,
        it.degraded,
        dict(headers) if headers else {},
    )


def _batch(
    requests: Iterable[Request], as_one: bool, max_wait: float, with_headers: bool
) -> Call[Batch]:
    message = pb.AllowBatchRequest(
        requests=map(item, requests),
        all_or_nothing=as_one,
        with_headers=with_headers,
        max_wait_sec=max_wait,
    )
    if max_wait:
        for it in message.requests:
            it.request_id = it.request_id or new_id()

    def read(answer: pb.AllowBatchResponse) -> Batch:
        for it in answer.responses:
            if as_one and it.reason in (pb.REASON_INVALID, pb.REASON_UNKNOWN_POLICY):
                raise (InvalidArgument if it.reason == pb.REASON_INVALID else NotFound)(it.message)
        decisions = [*map(decision, answer.responses)]
        retry_after = _optional(answer, "retry_after_sec")
        return Batch(answer.allowed, decisions, retry_after, answer.delay_sec, dict(answer.headers))

    def unanswered(allowed: bool, error: Unavailable) -> Batch:
        return Batch(allowed, [_unanswered(allowed, error) for _ in message.requests], error=error)

    is_repeatable = all(it.request_id or it.dry_run for it in message.requests)
    return Call("AllowBatch", message, read, is_repeatable, max_wait, unanswered)


def _unanswered(allowed: bool, error: Unavailable) -> Decision:
    return Decision(allowed, "unavailable", str(error), degraded=True, error=error)


def _common(it: Request) -> dict[str, Any]:
    return dict(
        key=it.key, policy=it.policy, cost=it.cost, tier=it.tier, options=it.options, now_sec=it.now
    )


def _for_real(it: Request) -> dict[str, Any]:
    if it.dry_run:
        raise InvalidArgument("a charge or a refund has no dry run")
    return _common(it) | {"request_id": it.request_id or new_id()}


def _charge(it: Request) -> pb.ChargeRequest:
    return pb.ChargeRequest(**_for_real(it))


def _refund(it: Request) -> pb.RefundRequest:
    return pb.RefundRequest(**_for_real(it), charged_at_sec=it.charged_at)


def _optional(message: Any, name: str) -> Any:
    return getattr(message, name) if message.HasField(name) else None


def _nothing(_: object) -> None:
    return None


def _balance(it: pb.ChargeResponse | pb.RefundResponse) -> Balance:
    return Balance(
        limit=it.limit,
        remaining=it.remaining,
        used=it.used,
        credit=_optional(it, "credit"),
        crossed=tuple(it.crossed) if isinstance(it, pb.ChargeResponse) else (),
        reset_after=it.reset_after_sec,
        decided_at=it.decided_at_sec,
        duplicate=it.duplicate,
        degraded=it.degraded,
    )


def _key_state(it: pb.GetKeyResponse) -> KeyState:
    return KeyState(
        strategy=it.strategy,
        source=it.source,
        tier=it.tier,
        limit=it.limit,
        remaining=it.remaining,
        used=it.used,
        credit=_optional(it, "credit"),
        retry_after=_optional(it, "retry_after_sec"),
        reset_after=it.reset_after_sec,
        periods=[
            Period(past.starts_at_sec, past.ends_at_sec, past.used, past.credit_used, past.tier)
            for past in it.periods
        ],
        degraded=it.degraded,
    )
