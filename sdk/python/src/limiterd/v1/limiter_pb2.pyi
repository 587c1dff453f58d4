from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Reason(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    REASON_UNSPECIFIED: _ClassVar[Reason]
    REASON_OVER_LIMIT: _ClassVar[Reason]
    REASON_COST_EXCEEDS_LIMIT: _ClassVar[Reason]
    REASON_BATCH_DENIED: _ClassVar[Reason]
    REASON_MEMORY_FULL: _ClassVar[Reason]
    REASON_STORE_DOWN: _ClassVar[Reason]
    REASON_UNKNOWN_POLICY: _ClassVar[Reason]
    REASON_INVALID: _ClassVar[Reason]
    REASON_OVERLOADED: _ClassVar[Reason]
    REASON_BLOCKED: _ClassVar[Reason]
    REASON_QUEUE_FULL: _ClassVar[Reason]

class SwitchOutcome(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    SWITCH_OUTCOME_UNSPECIFIED: _ClassVar[SwitchOutcome]
    SWITCH_OUTCOME_CREATED: _ClassVar[SwitchOutcome]
    SWITCH_OUTCOME_KEPT_USAGE: _ClassVar[SwitchOutcome]
    SWITCH_OUTCOME_SET_USAGE_ASIDE: _ClassVar[SwitchOutcome]
    SWITCH_OUTCOME_ERASED_USAGE: _ClassVar[SwitchOutcome]

class Access(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ACCESS_UNSPECIFIED: _ClassVar[Access]
    ACCESS_BLOCK: _ClassVar[Access]
    ACCESS_EXEMPT: _ClassVar[Access]

class Fate(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FATE_UNSPECIFIED: _ClassVar[Fate]
    FATE_STARTED_FRESH: _ClassVar[Fate]
    FATE_DROPPED: _ClassVar[Fate]
REASON_UNSPECIFIED: Reason
REASON_OVER_LIMIT: Reason
REASON_COST_EXCEEDS_LIMIT: Reason
REASON_BATCH_DENIED: Reason
REASON_MEMORY_FULL: Reason
REASON_STORE_DOWN: Reason
REASON_UNKNOWN_POLICY: Reason
REASON_INVALID: Reason
REASON_OVERLOADED: Reason
REASON_BLOCKED: Reason
REASON_QUEUE_FULL: Reason
SWITCH_OUTCOME_UNSPECIFIED: SwitchOutcome
SWITCH_OUTCOME_CREATED: SwitchOutcome
SWITCH_OUTCOME_KEPT_USAGE: SwitchOutcome
SWITCH_OUTCOME_SET_USAGE_ASIDE: SwitchOutcome
SWITCH_OUTCOME_ERASED_USAGE: SwitchOutcome
ACCESS_UNSPECIFIED: Access
ACCESS_BLOCK: Access
ACCESS_EXEMPT: Access
FATE_UNSPECIFIED: Fate
FATE_STARTED_FRESH: Fate
FATE_DROPPED: Fate

class AllowRequest(_message.Message):
    __slots__ = ("key", "now_sec", "policy", "cost", "dry_run", "tier", "options", "request_id", "with_headers", "max_wait_sec", "priority")
    class OptionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    KEY_FIELD_NUMBER: _ClassVar[int]
    NOW_SEC_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    COST_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    TIER_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    WITH_HEADERS_FIELD_NUMBER: _ClassVar[int]
    MAX_WAIT_SEC_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    key: str
    now_sec: float
    policy: str
    cost: int
    dry_run: bool
    tier: str
    options: _containers.ScalarMap[str, str]
    request_id: str
    with_headers: bool
    max_wait_sec: float
    priority: str
    def __init__(self, key: _Optional[str] = ..., now_sec: _Optional[float] = ..., policy: _Optional[str] = ..., cost: _Optional[int] = ..., dry_run: bool = ..., tier: _Optional[str] = ..., options: _Optional[_Mapping[str, str]] = ..., request_id: _Optional[str] = ..., with_headers: bool = ..., max_wait_sec: _Optional[float] = ..., priority: _Optional[str] = ...) -> None: ...

class AllowResponse(_message.Message):
    __slots__ = ("allowed", "limit", "window_sec", "remaining", "retry_after_sec", "reset_after_sec", "delay_sec", "decided_at_sec", "reason", "message", "degraded", "tier", "duplicate", "available_after_sec", "headers", "lease_id", "exempt", "waited_sec", "used", "credit", "crossed", "estimated")
    class HeadersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ALLOWED_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    WINDOW_SEC_FIELD_NUMBER: _ClassVar[int]
    REMAINING_FIELD_NUMBER: _ClassVar[int]
    RETRY_AFTER_SEC_FIELD_NUMBER: _ClassVar[int]
    RESET_AFTER_SEC_FIELD_NUMBER: _ClassVar[int]
    DELAY_SEC_FIELD_NUMBER: _ClassVar[int]
    DECIDED_AT_SEC_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    DEGRADED_FIELD_NUMBER: _ClassVar[int]
    TIER_FIELD_NUMBER: _ClassVar[int]
    DUPLICATE_FIELD_NUMBER: _ClassVar[int]
    AVAILABLE_AFTER_SEC_FIELD_NUMBER: _ClassVar[int]
    HEADERS_FIELD_NUMBER: _ClassVar[int]
    LEASE_ID_FIELD_NUMBER: _ClassVar[int]
    EXEMPT_FIELD_NUMBER: _ClassVar[int]
    WAITED_SEC_FIELD_NUMBER: _ClassVar[int]
    USED_FIELD_NUMBER: _ClassVar[int]
    CREDIT_FIELD_NUMBER: _ClassVar[int]
    CROSSED_FIELD_NUMBER: _ClassVar[int]
    ESTIMATED_FIELD_NUMBER: _ClassVar[int]
    allowed: bool
    limit: int
    window_sec: float
    remaining: int
    retry_after_sec: float
    reset_after_sec: float
    delay_sec: float
    decided_at_sec: float
    reason: Reason
    message: str
    degraded: bool
    tier: str
    duplicate: bool
    available_after_sec: float
    headers: _containers.ScalarMap[str, str]
    lease_id: str
    exempt: bool
    waited_sec: float
    used: int
    credit: int
    crossed: _containers.RepeatedScalarFieldContainer[int]
    estimated: bool
    def __init__(self, allowed: bool = ..., limit: _Optional[int] = ..., window_sec: _Optional[float] = ..., remaining: _Optional[int] = ..., retry_after_sec: _Optional[float] = ..., reset_after_sec: _Optional[float] = ..., delay_sec: _Optional[float] = ..., decided_at_sec: _Optional[float] = ..., reason: _Optional[_Union[Reason, str]] = ..., message: _Optional[str] = ..., degraded: bool = ..., tier: _Optional[str] = ..., duplicate: bool = ..., available_after_sec: _Optional[float] = ..., headers: _Optional[_Mapping[str, str]] = ..., lease_id: _Optional[str] = ..., exempt: bool = ..., waited_sec: _Optional[float] = ..., used: _Optional[int] = ..., credit: _Optional[int] = ..., crossed: _Optional[_Iterable[int]] = ..., estimated: bool = ...) -> None: ...

class AllowBatchRequest(_message.Message):
    __slots__ = ("requests", "all_or_nothing", "with_headers", "max_wait_sec")
    REQUESTS_FIELD_NUMBER: _ClassVar[int]
    ALL_OR_NOTHING_FIELD_NUMBER: _ClassVar[int]
    WITH_HEADERS_FIELD_NUMBER: _ClassVar[int]
    MAX_WAIT_SEC_FIELD_NUMBER: _ClassVar[int]
    requests: _containers.RepeatedCompositeFieldContainer[AllowRequest]
    all_or_nothing: bool
    with_headers: bool
    max_wait_sec: float
    def __init__(self, requests: _Optional[_Iterable[_Union[AllowRequest, _Mapping]]] = ..., all_or_nothing: bool = ..., with_headers: bool = ..., max_wait_sec: _Optional[float] = ...) -> None: ...

class AllowBatchResponse(_message.Message):
    __slots__ = ("responses", "allowed", "retry_after_sec", "headers", "delay_sec", "waited_sec")
    class HeadersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    RESPONSES_FIELD_NUMBER: _ClassVar[int]
    ALLOWED_FIELD_NUMBER: _ClassVar[int]
    RETRY_AFTER_SEC_FIELD_NUMBER: _ClassVar[int]
    HEADERS_FIELD_NUMBER: _ClassVar[int]
    DELAY_SEC_FIELD_NUMBER: _ClassVar[int]
    WAITED_SEC_FIELD_NUMBER: _ClassVar[int]
    responses: _containers.RepeatedCompositeFieldContainer[AllowResponse]
    allowed: bool
    retry_after_sec: float
    headers: _containers.ScalarMap[str, str]
    delay_sec: float
    waited_sec: float
    def __init__(self, responses: _Optional[_Iterable[_Union[AllowResponse, _Mapping]]] = ..., allowed: bool = ..., retry_after_sec: _Optional[float] = ..., headers: _Optional[_Mapping[str, str]] = ..., delay_sec: _Optional[float] = ..., waited_sec: _Optional[float] = ...) -> None: ...

class ChargeRequest(_message.Message):
    __slots__ = ("key", "now_sec", "policy", "cost", "tier", "options", "request_id")
    class OptionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    KEY_FIELD_NUMBER: _ClassVar[int]
    NOW_SEC_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    COST_FIELD_NUMBER: _ClassVar[int]
    TIER_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    key: str
    now_sec: float
    policy: str
    cost: int
    tier: str
    options: _containers.ScalarMap[str, str]
    request_id: str
    def __init__(self, key: _Optional[str] = ..., now_sec: _Optional[float] = ..., policy: _Optional[str] = ..., cost: _Optional[int] = ..., tier: _Optional[str] = ..., options: _Optional[_Mapping[str, str]] = ..., request_id: _Optional[str] = ...) -> None: ...

class ChargeResponse(_message.Message):
    __slots__ = ("remaining", "reset_after_sec", "decided_at_sec", "degraded", "tier", "duplicate", "access", "used", "limit", "credit", "crossed")
    REMAINING_FIELD_NUMBER: _ClassVar[int]
    RESET_AFTER_SEC_FIELD_NUMBER: _ClassVar[int]
    DECIDED_AT_SEC_FIELD_NUMBER: _ClassVar[int]
    DEGRADED_FIELD_NUMBER: _ClassVar[int]
    TIER_FIELD_NUMBER: _ClassVar[int]
    DUPLICATE_FIELD_NUMBER: _ClassVar[int]
    ACCESS_FIELD_NUMBER: _ClassVar[int]
    USED_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    CREDIT_FIELD_NUMBER: _ClassVar[int]
    CROSSED_FIELD_NUMBER: _ClassVar[int]
    remaining: int
    reset_after_sec: float
    decided_at_sec: float
    degraded: bool
    tier: str
    duplicate: bool
    access: Access
    used: int
    limit: int
    credit: int
    crossed: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, remaining: _Optional[int] = ..., reset_after_sec: _Optional[float] = ..., decided_at_sec: _Optional[float] = ..., degraded: bool = ..., tier: _Optional[str] = ..., duplicate: bool = ..., access: _Optional[_Union[Access, str]] = ..., used: _Optional[int] = ..., limit: _Optional[int] = ..., credit: _Optional[int] = ..., crossed: _Optional[_Iterable[int]] = ...) -> None: ...

class RefundRequest(_message.Message):
    __slots__ = ("key", "now_sec", "policy", "cost", "charged_at_sec", "tier", "options", "request_id")
    class OptionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    KEY_FIELD_NUMBER: _ClassVar[int]
    NOW_SEC_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    COST_FIELD_NUMBER: _ClassVar[int]
    CHARGED_AT_SEC_FIELD_NUMBER: _ClassVar[int]
    TIER_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    key: str
    now_sec: float
    policy: str
    cost: int
    charged_at_sec: float
    tier: str
    options: _containers.ScalarMap[str, str]
    request_id: str
    def __init__(self, key: _Optional[str] = ..., now_sec: _Optional[float] = ..., policy: _Optional[str] = ..., cost: _Optional[int] = ..., charged_at_sec: _Optional[float] = ..., tier: _Optional[str] = ..., options: _Optional[_Mapping[str, str]] = ..., request_id: _Optional[str] = ...) -> None: ...

class RefundResponse(_message.Message):
    __slots__ = ("remaining", "reset_after_sec", "decided_at_sec", "degraded", "tier", "duplicate", "access", "used", "limit", "credit")
    REMAINING_FIELD_NUMBER: _ClassVar[int]
    RESET_AFTER_SEC_FIELD_NUMBER: _ClassVar[int]
    DECIDED_AT_SEC_FIELD_NUMBER: _ClassVar[int]
    DEGRADED_FIELD_NUMBER: _ClassVar[int]
    TIER_FIELD_NUMBER: _ClassVar[int]
    DUPLICATE_FIELD_NUMBER: _ClassVar[int]
    ACCESS_FIELD_NUMBER: _ClassVar[int]
    USED_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    CREDIT_FIELD_NUMBER: _ClassVar[int]
    remaining: int
    reset_after_sec: float
    decided_at_sec: float
    degraded: bool
    tier: str
    duplicate: bool
    access: Access
    used: int
    limit: int
    credit: int
    def __init__(self, remaining: _Optional[int] = ..., reset_after_sec: _Optional[float] = ..., decided_at_sec: _Optional[float] = ..., degraded: bool = ..., tier: _Optional[str] = ..., duplicate: bool = ..., access: _Optional[_Union[Access, str]] = ..., used: _Optional[int] = ..., limit: _Optional[int] = ..., credit: _Optional[int] = ...) -> None: ...

class SettleRequest(_message.Message):
    __slots__ = ("charges", "refunds")
    CHARGES_FIELD_NUMBER: _ClassVar[int]
    REFUNDS_FIELD_NUMBER: _ClassVar[int]
    charges: _containers.RepeatedCompositeFieldContainer[ChargeRequest]
    refunds: _containers.RepeatedCompositeFieldContainer[RefundRequest]
    def __init__(self, charges: _Optional[_Iterable[_Union[ChargeRequest, _Mapping]]] = ..., refunds: _Optional[_Iterable[_Union[RefundRequest, _Mapping]]] = ...) -> None: ...

class SettleResponse(_message.Message):
    __slots__ = ("charges", "refunds")
    CHARGES_FIELD_NUMBER: _ClassVar[int]
    REFUNDS_FIELD_NUMBER: _ClassVar[int]
    charges: _containers.RepeatedCompositeFieldContainer[ChargeResponse]
    refunds: _containers.RepeatedCompositeFieldContainer[RefundResponse]
    def __init__(self, charges: _Optional[_Iterable[_Union[ChargeResponse, _Mapping]]] = ..., refunds: _Optional[_Iterable[_Union[RefundResponse, _Mapping]]] = ...) -> None: ...

class CreditRequest(_message.Message):
    __slots__ = ("policy", "key", "amount", "request_id", "now_sec", "note")
    POLICY_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    AMOUNT_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    NOW_SEC_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    policy: str
    key: str
    amount: int
    request_id: str
    now_sec: float
    note: str
    def __init__(self, policy: _Optional[str] = ..., key: _Optional[str] = ..., amount: _Optional[int] = ..., request_id: _Optional[str] = ..., now_sec: _Optional[float] = ..., note: _Optional[str] = ...) -> None: ...

class CreditResponse(_message.Message):
    __slots__ = ("credit", "remaining", "duplicate")
    CREDIT_FIELD_NUMBER: _ClassVar[int]
    REMAINING_FIELD_NUMBER: _ClassVar[int]
    DUPLICATE_FIELD_NUMBER: _ClassVar[int]
    credit: int
    remaining: int
    duplicate: bool
    def __init__(self, credit: _Optional[int] = ..., remaining: _Optional[int] = ..., duplicate: bool = ...) -> None: ...

class BackOffRequest(_message.Message):
    __slots__ = ("policy", "key", "for_sec")
    POLICY_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    FOR_SEC_FIELD_NUMBER: _ClassVar[int]
    policy: str
    key: str
    for_sec: float
    def __init__(self, policy: _Optional[str] = ..., key: _Optional[str] = ..., for_sec: _Optional[float] = ...) -> None: ...

class BackOffResponse(_message.Message):
    __slots__ = ("degraded",)
    DEGRADED_FIELD_NUMBER: _ClassVar[int]
    degraded: bool
    def __init__(self, degraded: bool = ...) -> None: ...

class RenewRequest(_message.Message):
    __slots__ = ("policy", "key", "lease_id", "now_sec", "tier")
    POLICY_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    LEASE_ID_FIELD_NUMBER: _ClassVar[int]
    NOW_SEC_FIELD_NUMBER: _ClassVar[int]
    TIER_FIELD_NUMBER: _ClassVar[int]
    policy: str
    key: str
    lease_id: str
    now_sec: float
    tier: str
    def __init__(self, policy: _Optional[str] = ..., key: _Optional[str] = ..., lease_id: _Optional[str] = ..., now_sec: _Optional[float] = ..., tier: _Optional[str] = ...) -> None: ...

class RenewResponse(_message.Message):
    __slots__ = ("renewed", "lease_sec")
    RENEWED_FIELD_NUMBER: _ClassVar[int]
    LEASE_SEC_FIELD_NUMBER: _ClassVar[int]
    renewed: bool
    lease_sec: float
    def __init__(self, renewed: bool = ..., lease_sec: _Optional[float] = ...) -> None: ...

class ReleaseRequest(_message.Message):
    __slots__ = ("policy", "key", "lease_id", "now_sec")
    POLICY_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    LEASE_ID_FIELD_NUMBER: _ClassVar[int]
    NOW_SEC_FIELD_NUMBER: _ClassVar[int]
    policy: str
    key: str
    lease_id: str
    now_sec: float
    def __init__(self, policy: _Optional[str] = ..., key: _Optional[str] = ..., lease_id: _Optional[str] = ..., now_sec: _Optional[float] = ...) -> None: ...

class ReleaseResponse(_message.Message):
    __slots__ = ("released",)
    RELEASED_FIELD_NUMBER: _ClassVar[int]
    released: bool
    def __init__(self, released: bool = ...) -> None: ...

class ResetKeyRequest(_message.Message):
    __slots__ = ("key", "policy", "note")
    KEY_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    key: str
    policy: str
    note: str
    def __init__(self, key: _Optional[str] = ..., policy: _Optional[str] = ..., note: _Optional[str] = ...) -> None: ...

class ResetKeyResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetKeyRequest(_message.Message):
    __slots__ = ("key", "policy", "tier", "options", "now_sec")
    class OptionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    KEY_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    TIER_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    NOW_SEC_FIELD_NUMBER: _ClassVar[int]
    key: str
    policy: str
    tier: str
    options: _containers.ScalarMap[str, str]
    now_sec: float
    def __init__(self, key: _Optional[str] = ..., policy: _Optional[str] = ..., tier: _Optional[str] = ..., options: _Optional[_Mapping[str, str]] = ..., now_sec: _Optional[float] = ...) -> None: ...

class GetKeyResponse(_message.Message):
    __slots__ = ("strategy", "config", "options", "source", "limit", "used", "remaining", "reset_after_sec", "retry_after_sec", "window_sec", "decided_at_sec", "degraded", "tier", "policy", "key", "access", "leases", "periods", "credit", "override", "shadow")
    class ConfigEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class OptionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    STRATEGY_FIELD_NUMBER: _ClassVar[int]
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    USED_FIELD_NUMBER: _ClassVar[int]
    REMAINING_FIELD_NUMBER: _ClassVar[int]
    RESET_AFTER_SEC_FIELD_NUMBER: _ClassVar[int]
    RETRY_AFTER_SEC_FIELD_NUMBER: _ClassVar[int]
    WINDOW_SEC_FIELD_NUMBER: _ClassVar[int]
    DECIDED_AT_SEC_FIELD_NUMBER: _ClassVar[int]
    DEGRADED_FIELD_NUMBER: _ClassVar[int]
    TIER_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    ACCESS_FIELD_NUMBER: _ClassVar[int]
    LEASES_FIELD_NUMBER: _ClassVar[int]
    PERIODS_FIELD_NUMBER: _ClassVar[int]
    CREDIT_FIELD_NUMBER: _ClassVar[int]
    OVERRIDE_FIELD_NUMBER: _ClassVar[int]
    SHADOW_FIELD_NUMBER: _ClassVar[int]
    strategy: str
    config: _containers.ScalarMap[str, float]
    options: _containers.ScalarMap[str, str]
    source: str
    limit: int
    used: int
    remaining: int
    reset_after_sec: float
    retry_after_sec: float
    window_sec: float
    decided_at_sec: float
    degraded: bool
    tier: str
    policy: str
    key: str
    access: AccessEntry
    leases: _containers.RepeatedCompositeFieldContainer[Lease]
    periods: _containers.RepeatedCompositeFieldContainer[Period]
    credit: int
    override: Override
    shadow: bool
    def __init__(self, strategy: _Optional[str] = ..., config: _Optional[_Mapping[str, float]] = ..., options: _Optional[_Mapping[str, str]] = ..., source: _Optional[str] = ..., limit: _Optional[int] = ..., used: _Optional[int] = ..., remaining: _Optional[int] = ..., reset_after_sec: _Optional[float] = ..., retry_after_sec: _Optional[float] = ..., window_sec: _Optional[float] = ..., decided_at_sec: _Optional[float] = ..., degraded: bool = ..., tier: _Optional[str] = ..., policy: _Optional[str] = ..., key: _Optional[str] = ..., access: _Optional[_Union[AccessEntry, _Mapping]] = ..., leases: _Optional[_Iterable[_Union[Lease, _Mapping]]] = ..., periods: _Optional[_Iterable[_Union[Period, _Mapping]]] = ..., credit: _Optional[int] = ..., override: _Optional[_Union[Override, _Mapping]] = ..., shadow: bool = ...) -> None: ...

class Period(_message.Message):
    __slots__ = ("starts_at_sec", "ends_at_sec", "used", "credit_used", "tier")
    STARTS_AT_SEC_FIELD_NUMBER: _ClassVar[int]
    ENDS_AT_SEC_FIELD_NUMBER: _ClassVar[int]
    USED_FIELD_NUMBER: _ClassVar[int]
    CREDIT_USED_FIELD_NUMBER: _ClassVar[int]
    TIER_FIELD_NUMBER: _ClassVar[int]
    starts_at_sec: float
    ends_at_sec: float
    used: int
    credit_used: int
    tier: str
    def __init__(self, starts_at_sec: _Optional[float] = ..., ends_at_sec: _Optional[float] = ..., used: _Optional[int] = ..., credit_used: _Optional[int] = ..., tier: _Optional[str] = ...) -> None: ...

class Lease(_message.Message):
    __slots__ = ("lease_id", "cost", "ends_at_sec")
    LEASE_ID_FIELD_NUMBER: _ClassVar[int]
    COST_FIELD_NUMBER: _ClassVar[int]
    ENDS_AT_SEC_FIELD_NUMBER: _ClassVar[int]
    lease_id: str
    cost: int
    ends_at_sec: float
    def __init__(self, lease_id: _Optional[str] = ..., cost: _Optional[int] = ..., ends_at_sec: _Optional[float] = ...) -> None: ...

class ListStrategiesRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListStrategiesResponse(_message.Message):
    __slots__ = ("strategies",)
    STRATEGIES_FIELD_NUMBER: _ClassVar[int]
    strategies: _containers.RepeatedCompositeFieldContainer[Strategy]
    def __init__(self, strategies: _Optional[_Iterable[_Union[Strategy, _Mapping]]] = ...) -> None: ...

class Strategy(_message.Message):
    __slots__ = ("name", "description", "parameters", "optional_parameters", "options")
    class OptionalParametersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    OPTIONAL_PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    name: str
    description: str
    parameters: _containers.RepeatedScalarFieldContainer[str]
    optional_parameters: _containers.ScalarMap[str, float]
    options: _containers.RepeatedCompositeFieldContainer[StrategyOption]
    def __init__(self, name: _Optional[str] = ..., description: _Optional[str] = ..., parameters: _Optional[_Iterable[str]] = ..., optional_parameters: _Optional[_Mapping[str, float]] = ..., options: _Optional[_Iterable[_Union[StrategyOption, _Mapping]]] = ...) -> None: ...

class StrategyOption(_message.Message):
    __slots__ = ("name", "description", "default_value", "per_request")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_VALUE_FIELD_NUMBER: _ClassVar[int]
    PER_REQUEST_FIELD_NUMBER: _ClassVar[int]
    name: str
    description: str
    default_value: str
    per_request: bool
    def __init__(self, name: _Optional[str] = ..., description: _Optional[str] = ..., default_value: _Optional[str] = ..., per_request: bool = ...) -> None: ...

class UseStrategyRequest(_message.Message):
    __slots__ = ("strategy", "config", "policy", "keep_usage", "options", "keep_usage_if_possible", "erase")
    class ConfigEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class OptionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    STRATEGY_FIELD_NUMBER: _ClassVar[int]
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    KEEP_USAGE_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    KEEP_USAGE_IF_POSSIBLE_FIELD_NUMBER: _ClassVar[int]
    ERASE_FIELD_NUMBER: _ClassVar[int]
    strategy: str
    config: _containers.ScalarMap[str, float]
    policy: str
    keep_usage: bool
    options: _containers.ScalarMap[str, str]
    keep_usage_if_possible: bool
    erase: bool
    def __init__(self, strategy: _Optional[str] = ..., config: _Optional[_Mapping[str, float]] = ..., policy: _Optional[str] = ..., keep_usage: bool = ..., options: _Optional[_Mapping[str, str]] = ..., keep_usage_if_possible: bool = ..., erase: bool = ...) -> None: ...

class UseStrategyResponse(_message.Message):
    __slots__ = ("switched", "message", "outcome")
    SWITCHED_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    switched: bool
    message: str
    outcome: SwitchOutcome
    def __init__(self, switched: bool = ..., message: _Optional[str] = ..., outcome: _Optional[_Union[SwitchOutcome, str]] = ...) -> None: ...

class Policy(_message.Message):
    __slots__ = ("name", "strategy", "config", "shadow", "on_store_error", "max_keys", "options", "tiers", "id_ttl_sec", "key_type", "ipv4_prefix", "ipv6_prefix", "priorities", "thresholds", "headers", "credits", "borrow_sec")
    class ConfigEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class OptionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class PrioritiesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    STRATEGY_FIELD_NUMBER: _ClassVar[int]
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    SHADOW_FIELD_NUMBER: _ClassVar[int]
    ON_STORE_ERROR_FIELD_NUMBER: _ClassVar[int]
    MAX_KEYS_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    TIERS_FIELD_NUMBER: _ClassVar[int]
    ID_TTL_SEC_FIELD_NUMBER: _ClassVar[int]
    KEY_TYPE_FIELD_NUMBER: _ClassVar[int]
    IPV4_PREFIX_FIELD_NUMBER: _ClassVar[int]
    IPV6_PREFIX_FIELD_NUMBER: _ClassVar[int]
    PRIORITIES_FIELD_NUMBER: _ClassVar[int]
    THRESHOLDS_FIELD_NUMBER: _ClassVar[int]
    HEADERS_FIELD_NUMBER: _ClassVar[int]
    CREDITS_FIELD_NUMBER: _ClassVar[int]
    BORROW_SEC_FIELD_NUMBER: _ClassVar[int]
    name: str
    strategy: str
    config: _containers.ScalarMap[str, float]
    shadow: bool
    on_store_error: str
    max_keys: int
    options: _containers.ScalarMap[str, str]
    tiers: _containers.RepeatedCompositeFieldContainer[Tier]
    id_ttl_sec: float
    key_type: str
    ipv4_prefix: int
    ipv6_prefix: int
    priorities: _containers.ScalarMap[str, float]
    thresholds: _containers.RepeatedScalarFieldContainer[int]
    headers: bool
    credits: bool
    borrow_sec: float
    def __init__(self, name: _Optional[str] = ..., strategy: _Optional[str] = ..., config: _Optional[_Mapping[str, float]] = ..., shadow: bool = ..., on_store_error: _Optional[str] = ..., max_keys: _Optional[int] = ..., options: _Optional[_Mapping[str, str]] = ..., tiers: _Optional[_Iterable[_Union[Tier, _Mapping]]] = ..., id_ttl_sec: _Optional[float] = ..., key_type: _Optional[str] = ..., ipv4_prefix: _Optional[int] = ..., ipv6_prefix: _Optional[int] = ..., priorities: _Optional[_Mapping[str, float]] = ..., thresholds: _Optional[_Iterable[int]] = ..., headers: bool = ..., credits: bool = ..., borrow_sec: _Optional[float] = ...) -> None: ...

class Tier(_message.Message):
    __slots__ = ("name", "config", "options")
    class ConfigEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class OptionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    name: str
    config: _containers.ScalarMap[str, float]
    options: _containers.ScalarMap[str, str]
    def __init__(self, name: _Optional[str] = ..., config: _Optional[_Mapping[str, float]] = ..., options: _Optional[_Mapping[str, str]] = ...) -> None: ...

class ListPoliciesRequest(_message.Message):
    __slots__ = ("page_size", "page_token")
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListPoliciesResponse(_message.Message):
    __slots__ = ("policies", "next_page_token")
    POLICIES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    policies: _containers.RepeatedCompositeFieldContainer[Policy]
    next_page_token: str
    def __init__(self, policies: _Optional[_Iterable[_Union[Policy, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class UpdatePolicyRequest(_message.Message):
    __slots__ = ("policy", "shadow", "on_store_error", "id_ttl_sec", "key_type", "ipv4_prefix", "ipv6_prefix", "config", "options", "priorities", "clear_priorities", "thresholds", "clear_thresholds", "headers", "credits", "borrow_sec")
    class ConfigEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class OptionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class PrioritiesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    POLICY_FIELD_NUMBER: _ClassVar[int]
    SHADOW_FIELD_NUMBER: _ClassVar[int]
    ON_STORE_ERROR_FIELD_NUMBER: _ClassVar[int]
    ID_TTL_SEC_FIELD_NUMBER: _ClassVar[int]
    KEY_TYPE_FIELD_NUMBER: _ClassVar[int]
    IPV4_PREFIX_FIELD_NUMBER: _ClassVar[int]
    IPV6_PREFIX_FIELD_NUMBER: _ClassVar[int]
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    PRIORITIES_FIELD_NUMBER: _ClassVar[int]
    CLEAR_PRIORITIES_FIELD_NUMBER: _ClassVar[int]
    THRESHOLDS_FIELD_NUMBER: _ClassVar[int]
    CLEAR_THRESHOLDS_FIELD_NUMBER: _ClassVar[int]
    HEADERS_FIELD_NUMBER: _ClassVar[int]
    CREDITS_FIELD_NUMBER: _ClassVar[int]
    BORROW_SEC_FIELD_NUMBER: _ClassVar[int]
    policy: str
    shadow: bool
    on_store_error: str
    id_ttl_sec: float
    key_type: str
    ipv4_prefix: int
    ipv6_prefix: int
    config: _containers.ScalarMap[str, float]
    options: _containers.ScalarMap[str, str]
    priorities: _containers.ScalarMap[str, float]
    clear_priorities: bool
    thresholds: _containers.RepeatedScalarFieldContainer[int]
    clear_thresholds: bool
    headers: bool
    credits: bool
    borrow_sec: float
    def __init__(self, policy: _Optional[str] = ..., shadow: bool = ..., on_store_error: _Optional[str] = ..., id_ttl_sec: _Optional[float] = ..., key_type: _Optional[str] = ..., ipv4_prefix: _Optional[int] = ..., ipv6_prefix: _Optional[int] = ..., config: _Optional[_Mapping[str, float]] = ..., options: _Optional[_Mapping[str, str]] = ..., priorities: _Optional[_Mapping[str, float]] = ..., clear_priorities: bool = ..., thresholds: _Optional[_Iterable[int]] = ..., clear_thresholds: bool = ..., headers: bool = ..., credits: bool = ..., borrow_sec: _Optional[float] = ...) -> None: ...

class DeletePolicyRequest(_message.Message):
    __slots__ = ("policy", "erase")
    POLICY_FIELD_NUMBER: _ClassVar[int]
    ERASE_FIELD_NUMBER: _ClassVar[int]
    policy: str
    erase: bool
    def __init__(self, policy: _Optional[str] = ..., erase: bool = ...) -> None: ...

class DeletePolicyResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class UndoRequest(_message.Message):
    __slots__ = ("policy",)
    POLICY_FIELD_NUMBER: _ClassVar[int]
    policy: str
    def __init__(self, policy: _Optional[str] = ...) -> None: ...

class SetTierRequest(_message.Message):
    __slots__ = ("policy", "tier", "config", "options")
    class ConfigEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class OptionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    POLICY_FIELD_NUMBER: _ClassVar[int]
    TIER_FIELD_NUMBER: _ClassVar[int]
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    policy: str
    tier: str
    config: _containers.ScalarMap[str, float]
    options: _containers.ScalarMap[str, str]
    def __init__(self, policy: _Optional[str] = ..., tier: _Optional[str] = ..., config: _Optional[_Mapping[str, float]] = ..., options: _Optional[_Mapping[str, str]] = ...) -> None: ...

class SetTierResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class DeleteTierRequest(_message.Message):
    __slots__ = ("policy", "tier")
    POLICY_FIELD_NUMBER: _ClassVar[int]
    TIER_FIELD_NUMBER: _ClassVar[int]
    policy: str
    tier: str
    def __init__(self, policy: _Optional[str] = ..., tier: _Optional[str] = ...) -> None: ...

class DeleteTierResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Override(_message.Message):
    __slots__ = ("key", "strategy", "config", "options", "ttl_sec", "note", "ends_at_sec", "set_by")
    class ConfigEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class OptionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    KEY_FIELD_NUMBER: _ClassVar[int]
    STRATEGY_FIELD_NUMBER: _ClassVar[int]
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    TTL_SEC_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    ENDS_AT_SEC_FIELD_NUMBER: _ClassVar[int]
    SET_BY_FIELD_NUMBER: _ClassVar[int]
    key: str
    strategy: str
    config: _containers.ScalarMap[str, float]
    options: _containers.ScalarMap[str, str]
    ttl_sec: float
    note: str
    ends_at_sec: float
    set_by: str
    def __init__(self, key: _Optional[str] = ..., strategy: _Optional[str] = ..., config: _Optional[_Mapping[str, float]] = ..., options: _Optional[_Mapping[str, str]] = ..., ttl_sec: _Optional[float] = ..., note: _Optional[str] = ..., ends_at_sec: _Optional[float] = ..., set_by: _Optional[str] = ...) -> None: ...

class SetOverrideRequest(_message.Message):
    __slots__ = ("policy", "key", "strategy", "config", "options", "ttl_sec", "note")
    class ConfigEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class OptionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    POLICY_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    STRATEGY_FIELD_NUMBER: _ClassVar[int]
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    TTL_SEC_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    policy: str
    key: str
    strategy: str
    config: _containers.ScalarMap[str, float]
    options: _containers.ScalarMap[str, str]
    ttl_sec: float
    note: str
    def __init__(self, policy: _Optional[str] = ..., key: _Optional[str] = ..., strategy: _Optional[str] = ..., config: _Optional[_Mapping[str, float]] = ..., options: _Optional[_Mapping[str, str]] = ..., ttl_sec: _Optional[float] = ..., note: _Optional[str] = ...) -> None: ...

class SetOverrideResponse(_message.Message):
    __slots__ = ("covered_for_sec",)
    COVERED_FOR_SEC_FIELD_NUMBER: _ClassVar[int]
    covered_for_sec: float
    def __init__(self, covered_for_sec: _Optional[float] = ...) -> None: ...

class DeleteOverrideRequest(_message.Message):
    __slots__ = ("policy", "key", "timed_only")
    POLICY_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    TIMED_ONLY_FIELD_NUMBER: _ClassVar[int]
    policy: str
    key: str
    timed_only: bool
    def __init__(self, policy: _Optional[str] = ..., key: _Optional[str] = ..., timed_only: bool = ...) -> None: ...

class DeleteOverrideResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListOverridesRequest(_message.Message):
    __slots__ = ("policy", "page_size", "page_token")
    POLICY_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    policy: str
    page_size: int
    page_token: str
    def __init__(self, policy: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListOverridesResponse(_message.Message):
    __slots__ = ("overrides", "next_page_token")
    OVERRIDES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    overrides: _containers.RepeatedCompositeFieldContainer[Override]
    next_page_token: str
    def __init__(self, overrides: _Optional[_Iterable[_Union[Override, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class AccessEntry(_message.Message):
    __slots__ = ("policy", "key", "access", "ttl_sec", "note", "ends_at_sec", "set_by")
    POLICY_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    ACCESS_FIELD_NUMBER: _ClassVar[int]
    TTL_SEC_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    ENDS_AT_SEC_FIELD_NUMBER: _ClassVar[int]
    SET_BY_FIELD_NUMBER: _ClassVar[int]
    policy: str
    key: str
    access: Access
    ttl_sec: float
    note: str
    ends_at_sec: float
    set_by: str
    def __init__(self, policy: _Optional[str] = ..., key: _Optional[str] = ..., access: _Optional[_Union[Access, str]] = ..., ttl_sec: _Optional[float] = ..., note: _Optional[str] = ..., ends_at_sec: _Optional[float] = ..., set_by: _Optional[str] = ...) -> None: ...

class SetAccessRequest(_message.Message):
    __slots__ = ("policy", "key", "access", "ttl_sec", "note")
    POLICY_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    ACCESS_FIELD_NUMBER: _ClassVar[int]
    TTL_SEC_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    policy: str
    key: str
    access: Access
    ttl_sec: float
    note: str
    def __init__(self, policy: _Optional[str] = ..., key: _Optional[str] = ..., access: _Optional[_Union[Access, str]] = ..., ttl_sec: _Optional[float] = ..., note: _Optional[str] = ...) -> None: ...

class SetAccessResponse(_message.Message):
    __slots__ = ("key", "covered_for_sec")
    KEY_FIELD_NUMBER: _ClassVar[int]
    COVERED_FOR_SEC_FIELD_NUMBER: _ClassVar[int]
    key: str
    covered_for_sec: float
    def __init__(self, key: _Optional[str] = ..., covered_for_sec: _Optional[float] = ...) -> None: ...

class DeleteAccessRequest(_message.Message):
    __slots__ = ("policy", "key", "timed_only")
    POLICY_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    TIMED_ONLY_FIELD_NUMBER: _ClassVar[int]
    policy: str
    key: str
    timed_only: bool
    def __init__(self, policy: _Optional[str] = ..., key: _Optional[str] = ..., timed_only: bool = ...) -> None: ...

class DeleteAccessResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListAccessRequest(_message.Message):
    __slots__ = ("policy", "page_size", "page_token", "only_if_in_scope")
    POLICY_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    ONLY_IF_IN_SCOPE_FIELD_NUMBER: _ClassVar[int]
    policy: str
    page_size: int
    page_token: str
    only_if_in_scope: bool
    def __init__(self, policy: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., only_if_in_scope: bool = ...) -> None: ...

class ListAccessResponse(_message.Message):
    __slots__ = ("entries", "next_page_token")
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.RepeatedCompositeFieldContainer[AccessEntry]
    next_page_token: str
    def __init__(self, entries: _Optional[_Iterable[_Union[AccessEntry, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class ListTimedEntriesRequest(_message.Message):
    __slots__ = ("policy", "page_size", "page_token", "with_back_offs")
    POLICY_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    WITH_BACK_OFFS_FIELD_NUMBER: _ClassVar[int]
    policy: str
    page_size: int
    page_token: str
    with_back_offs: bool
    def __init__(self, policy: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., with_back_offs: bool = ...) -> None: ...

class ListTimedEntriesResponse(_message.Message):
    __slots__ = ("entries", "next_page_token")
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.RepeatedCompositeFieldContainer[TimedEntry]
    next_page_token: str
    def __init__(self, entries: _Optional[_Iterable[_Union[TimedEntry, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class TimedEntry(_message.Message):
    __slots__ = ("policy", "override", "access")
    POLICY_FIELD_NUMBER: _ClassVar[int]
    OVERRIDE_FIELD_NUMBER: _ClassVar[int]
    ACCESS_FIELD_NUMBER: _ClassVar[int]
    policy: str
    override: Override
    access: AccessEntry
    def __init__(self, policy: _Optional[str] = ..., override: _Optional[_Union[Override, _Mapping]] = ..., access: _Optional[_Union[AccessEntry, _Mapping]] = ...) -> None: ...

class GetStatusRequest(_message.Message):
    __slots__ = ("policy", "search", "count")
    POLICY_FIELD_NUMBER: _ClassVar[int]
    SEARCH_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    policy: str
    search: str
    count: int
    def __init__(self, policy: _Optional[str] = ..., search: _Optional[str] = ..., count: _Optional[int] = ...) -> None: ...

class GetStatusResponse(_message.Message):
    __slots__ = ("problems", "total", "policies", "policy_count", "fleet_size", "now_sec", "started_at_sec", "token", "may_operate")
    PROBLEMS_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    POLICIES_FIELD_NUMBER: _ClassVar[int]
    POLICY_COUNT_FIELD_NUMBER: _ClassVar[int]
    FLEET_SIZE_FIELD_NUMBER: _ClassVar[int]
    NOW_SEC_FIELD_NUMBER: _ClassVar[int]
    STARTED_AT_SEC_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    MAY_OPERATE_FIELD_NUMBER: _ClassVar[int]
    problems: _containers.RepeatedCompositeFieldContainer[Problem]
    total: Traffic
    policies: _containers.RepeatedCompositeFieldContainer[Traffic]
    policy_count: int
    fleet_size: int
    now_sec: float
    started_at_sec: float
    token: str
    may_operate: bool
    def __init__(self, problems: _Optional[_Iterable[_Union[Problem, _Mapping]]] = ..., total: _Optional[_Union[Traffic, _Mapping]] = ..., policies: _Optional[_Iterable[_Union[Traffic, _Mapping]]] = ..., policy_count: _Optional[int] = ..., fleet_size: _Optional[int] = ..., now_sec: _Optional[float] = ..., started_at_sec: _Optional[float] = ..., token: _Optional[str] = ..., may_operate: bool = ...) -> None: ...

class Problem(_message.Message):
    __slots__ = ("kind", "message")
    KIND_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    kind: str
    message: str
    def __init__(self, kind: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...

class Traffic(_message.Message):
    __slots__ = ("policy", "shadow", "allowed", "denied", "shadow_denied")
    POLICY_FIELD_NUMBER: _ClassVar[int]
    SHADOW_FIELD_NUMBER: _ClassVar[int]
    ALLOWED_FIELD_NUMBER: _ClassVar[int]
    DENIED_FIELD_NUMBER: _ClassVar[int]
    SHADOW_DENIED_FIELD_NUMBER: _ClassVar[int]
    policy: str
    shadow: bool
    allowed: _containers.RepeatedScalarFieldContainer[int]
    denied: _containers.RepeatedScalarFieldContainer[int]
    shadow_denied: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, policy: _Optional[str] = ..., shadow: bool = ..., allowed: _Optional[_Iterable[int]] = ..., denied: _Optional[_Iterable[int]] = ..., shadow_denied: _Optional[_Iterable[int]] = ...) -> None: ...

class ListDeniedKeysRequest(_message.Message):
    __slots__ = ("policy", "count", "fleet", "since_sec", "key")
    POLICY_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    FLEET_FIELD_NUMBER: _ClassVar[int]
    SINCE_SEC_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    policy: str
    count: int
    fleet: bool
    since_sec: float
    key: str
    def __init__(self, policy: _Optional[str] = ..., count: _Optional[int] = ..., fleet: bool = ..., since_sec: _Optional[float] = ..., key: _Optional[str] = ...) -> None: ...

class ListDeniedKeysResponse(_message.Message):
    __slots__ = ("keys", "unknown_policy", "degraded")
    KEYS_FIELD_NUMBER: _ClassVar[int]
    UNKNOWN_POLICY_FIELD_NUMBER: _ClassVar[int]
    DEGRADED_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.RepeatedCompositeFieldContainer[DeniedKey]
    unknown_policy: bool
    degraded: bool
    def __init__(self, keys: _Optional[_Iterable[_Union[DeniedKey, _Mapping]]] = ..., unknown_policy: bool = ..., degraded: bool = ...) -> None: ...

class DeniedKey(_message.Message):
    __slots__ = ("policy", "key", "denied", "reason", "limit", "used", "shadow", "denied_at_sec")
    POLICY_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    DENIED_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    USED_FIELD_NUMBER: _ClassVar[int]
    SHADOW_FIELD_NUMBER: _ClassVar[int]
    DENIED_AT_SEC_FIELD_NUMBER: _ClassVar[int]
    policy: str
    key: str
    denied: int
    reason: str
    limit: int
    used: int
    shadow: bool
    denied_at_sec: float
    def __init__(self, policy: _Optional[str] = ..., key: _Optional[str] = ..., denied: _Optional[int] = ..., reason: _Optional[str] = ..., limit: _Optional[int] = ..., used: _Optional[int] = ..., shadow: bool = ..., denied_at_sec: _Optional[float] = ...) -> None: ...

class InspectKeyRequest(_message.Message):
    __slots__ = ("key", "tier", "options", "now_sec")
    class OptionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    KEY_FIELD_NUMBER: _ClassVar[int]
    TIER_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    NOW_SEC_FIELD_NUMBER: _ClassVar[int]
    key: str
    tier: str
    options: _containers.ScalarMap[str, str]
    now_sec: float
    def __init__(self, key: _Optional[str] = ..., tier: _Optional[str] = ..., options: _Optional[_Mapping[str, str]] = ..., now_sec: _Optional[float] = ...) -> None: ...

class InspectKeyResponse(_message.Message):
    __slots__ = ("keys",)
    KEYS_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.RepeatedCompositeFieldContainer[GetKeyResponse]
    def __init__(self, keys: _Optional[_Iterable[_Union[GetKeyResponse, _Mapping]]] = ...) -> None: ...

class Entry(_message.Message):
    __slots__ = ("key", "value")
    KEY_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    key: str
    value: str
    def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...

class InspectDescriptorRequest(_message.Message):
    __slots__ = ("domain", "entries")
    DOMAIN_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    domain: str
    entries: _containers.RepeatedCompositeFieldContainer[Entry]
    def __init__(self, domain: _Optional[str] = ..., entries: _Optional[_Iterable[_Union[Entry, _Mapping]]] = ...) -> None: ...

class ResetDescriptorRequest(_message.Message):
    __slots__ = ("domain", "entries")
    DOMAIN_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    domain: str
    entries: _containers.RepeatedCompositeFieldContainer[Entry]
    def __init__(self, domain: _Optional[str] = ..., entries: _Optional[_Iterable[_Union[Entry, _Mapping]]] = ...) -> None: ...

class ResetDescriptorResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListKeysRequest(_message.Message):
    __slots__ = ("policy", "page_size", "page_token", "now_sec", "previous")
    POLICY_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    NOW_SEC_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_FIELD_NUMBER: _ClassVar[int]
    policy: str
    page_size: int
    page_token: str
    now_sec: float
    previous: bool
    def __init__(self, policy: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., now_sec: _Optional[float] = ..., previous: bool = ...) -> None: ...

class ListKeysResponse(_message.Message):
    __slots__ = ("keys", "next_page_token")
    KEYS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.RepeatedCompositeFieldContainer[KeyUsage]
    next_page_token: str
    def __init__(self, keys: _Optional[_Iterable[_Union[KeyUsage, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class KeyUsage(_message.Message):
    __slots__ = ("policy", "key", "used", "limit", "remaining", "reset_after_sec", "tier", "credit", "previous")
    POLICY_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    USED_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    REMAINING_FIELD_NUMBER: _ClassVar[int]
    RESET_AFTER_SEC_FIELD_NUMBER: _ClassVar[int]
    TIER_FIELD_NUMBER: _ClassVar[int]
    CREDIT_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_FIELD_NUMBER: _ClassVar[int]
    policy: str
    key: str
    used: int
    limit: int
    remaining: int
    reset_after_sec: float
    tier: str
    credit: int
    previous: Period
    def __init__(self, policy: _Optional[str] = ..., key: _Optional[str] = ..., used: _Optional[int] = ..., limit: _Optional[int] = ..., remaining: _Optional[int] = ..., reset_after_sec: _Optional[float] = ..., tier: _Optional[str] = ..., credit: _Optional[int] = ..., previous: _Optional[_Union[Period, _Mapping]] = ...) -> None: ...

class ExportConfigRequest(_message.Message):
    __slots__ = ("team",)
    TEAM_FIELD_NUMBER: _ClassVar[int]
    team: str
    def __init__(self, team: _Optional[str] = ...) -> None: ...

class ExportConfigResponse(_message.Message):
    __slots__ = ("text",)
    TEXT_FIELD_NUMBER: _ClassVar[int]
    text: str
    def __init__(self, text: _Optional[str] = ...) -> None: ...

class DiffConfigRequest(_message.Message):
    __slots__ = ("text", "name", "list", "team", "folder")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    LIST_FIELD_NUMBER: _ClassVar[int]
    TEAM_FIELD_NUMBER: _ClassVar[int]
    FOLDER_FIELD_NUMBER: _ClassVar[int]
    text: str
    name: str
    list: str
    team: str
    folder: bool
    def __init__(self, text: _Optional[str] = ..., name: _Optional[str] = ..., list: _Optional[str] = ..., team: _Optional[str] = ..., folder: bool = ...) -> None: ...

class DiffConfigResponse(_message.Message):
    __slots__ = ("changes", "losses")
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    LOSSES_FIELD_NUMBER: _ClassVar[int]
    changes: _containers.RepeatedCompositeFieldContainer[ConfigChange]
    losses: _containers.RepeatedCompositeFieldContainer[UsageLoss]
    def __init__(self, changes: _Optional[_Iterable[_Union[ConfigChange, _Mapping]]] = ..., losses: _Optional[_Iterable[_Union[UsageLoss, _Mapping]]] = ...) -> None: ...

class ConfigChange(_message.Message):
    __slots__ = ("policy", "kind", "name", "before", "after", "fate")
    POLICY_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    BEFORE_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    FATE_FIELD_NUMBER: _ClassVar[int]
    policy: str
    kind: str
    name: str
    before: str
    after: str
    fate: Fate
    def __init__(self, policy: _Optional[str] = ..., kind: _Optional[str] = ..., name: _Optional[str] = ..., before: _Optional[str] = ..., after: _Optional[str] = ..., fate: _Optional[_Union[Fate, str]] = ...) -> None: ...

class UsageLoss(_message.Message):
    __slots__ = ("policy", "fate", "keys")
    POLICY_FIELD_NUMBER: _ClassVar[int]
    FATE_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    policy: str
    fate: Fate
    keys: int
    def __init__(self, policy: _Optional[str] = ..., fate: _Optional[_Union[Fate, str]] = ..., keys: _Optional[int] = ...) -> None: ...

class BackupRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class BackupResponse(_message.Message):
    __slots__ = ("data", "policies", "keys")
    DATA_FIELD_NUMBER: _ClassVar[int]
    POLICIES_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    policies: int
    keys: int
    def __init__(self, data: _Optional[bytes] = ..., policies: _Optional[int] = ..., keys: _Optional[int] = ...) -> None: ...

class RestoreRequest(_message.Message):
    __slots__ = ("data", "replace", "dry_run")
    DATA_FIELD_NUMBER: _ClassVar[int]
    REPLACE_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    replace: bool
    dry_run: bool
    def __init__(self, data: _Optional[bytes] = ..., replace: bool = ..., dry_run: bool = ...) -> None: ...

class RestoreResponse(_message.Message):
    __slots__ = ("policies", "keys", "expired_keys", "left_out_keys")
    POLICIES_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    EXPIRED_KEYS_FIELD_NUMBER: _ClassVar[int]
    LEFT_OUT_KEYS_FIELD_NUMBER: _ClassVar[int]
    policies: int
    keys: int
    expired_keys: int
    left_out_keys: int
    def __init__(self, policies: _Optional[int] = ..., keys: _Optional[int] = ..., expired_keys: _Optional[int] = ..., left_out_keys: _Optional[int] = ...) -> None: ...
