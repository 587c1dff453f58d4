"""For an application's tests: a fake client, and a real daemon on a free port."""

import math
import os
import shutil
import subprocess
import sysconfig
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ._calls import Call
from ._client import AsyncClient, Client
from ._errors import Error
from ._results import Decision, Request
from .v1 import limiter_pb2 as pb

__all__ = ["FakeCall", "FakeClient", "daemon"]


@dataclass(frozen=True)
class FakeCall:
    """A call, or one item of a batch or a settlement. Its `method` is as in the proto."""

    method: str
    key: str
    policy: str = ""
    cost: int = 1
    tier: str = ""


class FakeClient(Client):
    """Needs no daemon. It allows everything until it is told otherwise, and keeps its `calls`."""

    def __init__(self, *, fail_open: bool = True) -> None:
        super().__init__(fail_open=fail_open)
        self.calls: list[FakeCall] = []
        self.error: Error | None = None
        """While it is set, every call meets it. `Unavailable()` is an outage."""
        self._denials: dict[str, tuple[int, float]] = {}

    def deny(self, key: str, *, after: int = 0, retry_after: float = 1.0) -> None:
        """Denies `key` once it has been asked about `after` more times."""
        self._denials[key] = (after, retry_after)

    def allow_stream(self, requests: Iterable[Request]) -> Iterator[Decision]:
        return (self.allow_each([it]).decisions[0] for it in requests)

    def as_async(self) -> AsyncClient:
        """A fake with the same script and calls."""
        return _AsyncFake(self)

    def _send(self, call: Call[Any]) -> Any:
        def record(method: str, it: Any) -> None:
            defaults = {"key": "", "policy": "", "cost": 0, "tier": ""}
            fields: Any = {name: getattr(it, name, empty) for name, empty in defaults.items()}
            self.calls.append(FakeCall(method, **fields))

        message, answer = call.message, getattr(pb, f"{call.method}Response")()
        if call.method == "Settle":
            parts = [("Charge", message.charges), ("Refund", message.refunds)]
            answer.charges.extend(pb.ChargeResponse() for _ in message.charges)
            answer.refunds.extend(pb.RefundResponse() for _ in message.refunds)
        elif call.method == "AllowBatch":
            parts = [("Allow", message.requests)]
        else:
            parts = [(call.method, [message])]
        for method, items in parts:
            for it in items:
                record(method, it)
        if self.error:
            raise self.error
        if call.method == "Allow":
            return self._decide(message.key)
        if call.method == "AllowBatch":
            verdicts = [self._decide(it.key) for it in message.requests]
            denial = next((it for it in verdicts if not it.allowed), None)
            answer = pb.AllowBatchResponse(responses=verdicts, allowed=denial is None)
            if denial is not None:
                answer.retry_after_sec = denial.retry_after_sec
                answer.headers.update(denial.headers)
        return answer

    def _decide(self, key: str) -> pb.AllowResponse:
        if key not in self._denials:
            return pb.AllowResponse(allowed=True)
        after, wait = self._denials[key]
        self._denials[key] = (after - 1, wait)
        if after > 0:
            return pb.AllowResponse(allowed=True, remaining=after - 1)
        headers = {"retry-after": str(math.ceil(wait))}
        return pb.AllowResponse(reason=pb.REASON_OVER_LIMIT, retry_after_sec=wait, headers=headers)


class _AsyncFake(AsyncClient):
    def __init__(self, fake: FakeClient) -> None:
        super().__init__(fail_open=fake.fail_open)
        self._fake = fake

    async def allow_stream(self, requests: AsyncIterable[Request]) -> AsyncIterator[Decision]:
        async for it in requests:
            yield self._fake.allow_each([it]).decisions[0]

    async def _send(self, call: Call[Any]) -> Any:
        return self._fake._send(call)


@contextmanager
def daemon(*flags: str) -> Iterator[str]:
    """Runs `limiterd serve` with these flags until the block ends, and gives its address."""
    program = shutil.which("limiterd") or shutil.which(
        "limiterd", path=sysconfig.get_path("scripts")
    )
    if not program:
        raise FileNotFoundError("limiterd is not on the PATH: install the limiterd-server wheel")
    # A developer's own settings could point it at a real store.
    env = {name: it for name, it in os.environ.items() if not name.startswith("LIMITERD_")}
    command = [program, "serve", "--listen", "127.0.0.1:0", *flags]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            line = process.stdout.readline() if process.stdout else ""
            if not line.startswith("listening on "):
                raise RuntimeError("limiterd did not start: see its standard error")
            yield line.split()[-1]
        finally:
            process.kill()
