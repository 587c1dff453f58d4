"""Leases that renew themselves."""

import asyncio
import threading
import time
from typing import TYPE_CHECKING, Self

from . import _calls
from ._errors import Error, log
from ._results import Decision, Request

if TYPE_CHECKING:
    from ._client import AsyncClient, Client

RETRY_AFTER = 0.1


class _Renewals:
    """When to renew a lease, and when to take it for lost."""

    def __init__(self, it: Request, decision: Decision, asked_at: float, timeout: float) -> None:
        self.renew = _calls.renew(it.key, decision.lease_id, policy=it.policy, tier=it.tier)
        self.release = _calls.release(it.key, decision.lease_id, policy=it.policy)
        self.timeout = timeout
        self.note_answer(asked_at + decision.waited, decision.window)

    def pause(self) -> float:
        return max(self.due - time.monotonic(), 0)

    def note_answer(self, asked_at: float, lasts: float | None) -> bool:
        """Whether it is still held."""
        self.due, self.ends_at = asked_at + (lasts or 0) / 3, asked_at + (lasts or 0)
        return lasts is not None

    def note_failure(self) -> bool:
        """Whether another renewal can be answered before it ends."""
        self.due = time.monotonic() + RETRY_AFTER
        return self.due + self.timeout < self.ends_at


class Lease:
    """A permit that is held until its `with` block ends."""

    def __init__(
        self, client: "Client", request: Request, decision: Decision, asked_at: float
    ) -> None:
        self.decision = decision
        self.lost = threading.Event()
        """Set when the lease has ended or could not be renewed. Its place may be another's."""
        self._client, self._released = client, threading.Event()
        self._renewals = _Renewals(request, decision, asked_at, client._settings.timeout)
        if decision.lease_id:
            threading.Thread(target=self._keep, name="limiterd-lease", daemon=True).start()

    def release(self) -> None:
        if self.decision.lease_id and not self._released.is_set():
            self._released.set()
            try:
                self._client._run(self._renewals.release)
            except Error as error:
                log("leaving a lease to run out", error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def _keep(self) -> None:
        renewals, is_held = self._renewals, True
        while is_held and not self._released.wait(renewals.pause()):
            try:
                is_held = renewals.note_answer(time.monotonic(), self._client._run(renewals.renew))
            except Error:
                is_held = renewals.note_failure()
        if not self._released.is_set():
            self.lost.set()


class AsyncLease:
    """As `Lease`, for asyncio."""

    def __init__(
        self, client: "AsyncClient", request: Request, decision: Decision, asked_at: float
    ) -> None:
        self.decision = decision
        self.lost = asyncio.Event()
        self._client = client
        self._renewals = _Renewals(request, decision, asked_at, client._settings.timeout)
        self._keeper = asyncio.create_task(self._keep()) if decision.lease_id else None

    async def release(self) -> None:
        keeper, self._keeper = self._keeper, None
        if keeper:
            keeper.cancel()
            # A task that is being cancelled still frees its place.
            await asyncio.shield(self._release())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.release()

    async def _release(self) -> None:
        try:
            await self._client._run(self._renewals.release)
        except Error as error:
            log("leaving a lease to run out", error)

    async def _keep(self) -> None:
        renewals, is_held = self._renewals, True
        while is_held:
            await asyncio.sleep(renewals.pause())
            try:
                asked_at = time.monotonic()
                is_held = renewals.note_answer(asked_at, await self._client._run(renewals.renew))
            except Error:
                is_held = renewals.note_failure()
        self.lost.set()
