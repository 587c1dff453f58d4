"""The daemons that a client was given: which to ask, and whether to ask again."""

import asyncio
import itertools
import os
import re
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import grpc

from ._calls import Call
from ._errors import Unavailable, from_status, is_answer
from .v1.limiter_pb2 import ListStrategiesRequest
from .v1.limiter_pb2_grpc import LimiterStub

MISSES_TO_SKIP = 3
PAUSE = 0.025
PROBE_TIMEOUT = 1.0
PROBE_PAUSE = 0.1
CHANNEL_OPTIONS = [
    # Spreads calls over all the addresses that a name has.
    ("grpc.lb_policy_name", "round_robin"),
    # Drops a frozen one from among those.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.ping_timeout_ms", 2000),
    ("grpc.http2.max_pings_without_data", 0),
    # Left alone, gRPC can take two minutes to notice that a daemon is back.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # A child process must not be handed its parent's connections.
    ("grpc.use_local_subchannel_pool", 1),
]
# gRPC tells in no other way that a call had no connection to go over.
NEVER_SENT = re.compile("failed to connect to all|all backends failing|errors? resolving")


@dataclass(frozen=True)
class Settings:
    addresses: Sequence[str]
    timeout: float
    fail_open: bool
    metadata: tuple[tuple[str, str], ...] | None = field(repr=False)
    tls: tuple[bytes | None, bytes | None, bytes | None] = field(repr=False)
    """The CA's certificates, the key and the certificate."""


class Daemon:
    """One address, with its breaker: after a few misses it is skipped until it answers a probe."""

    def __init__(self, address: str, settings: Settings, library: Any) -> None:
        self.address, self.settings = address, settings
        self.misses, self.is_skipped = 0, False
        target = re.sub("^https?://", "", address)
        if address.startswith("https://") or any(settings.tls):
            credentials = grpc.ssl_channel_credentials(*settings.tls)
            self.channel = library.secure_channel(target, credentials, CHANNEL_OPTIONS)
        else:
            self.channel = library.insecure_channel(target, CHANNEL_OPTIONS)
        self.stub = LimiterStub(self.channel)

    def note_miss(self) -> None:
        self.misses += 1
        if self.misses >= MISSES_TO_SKIP and not self.is_skipped:
            self.is_skipped = True
            self.probe()

    def close(self) -> Any:
        return self.channel.close()

    def probe(self) -> None:
        raise NotImplementedError

    def _send_probe(self, method: Any) -> Any:
        return method(
            ListStrategiesRequest(),
            timeout=PROBE_TIMEOUT,
            metadata=self.settings.metadata,
            wait_for_ready=True,
        )


class BlockingDaemon(Daemon):
    def probe(self) -> None:
        def check(call: Any) -> None:
            if is_answer(call.code()):
                self.misses, self.is_skipped = 0, False
            elif call.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                self.probe()
            else:
                # A proxy with no daemon behind it fails each probe at once.
                again = threading.Timer(PROBE_PAUSE, self.probe)
                again.daemon = True
                again.start()

        # A closed channel raises this.
        with suppress(ValueError):
            self._send_probe(self.stub.ListStrategies.future).add_done_callback(check)


class AsyncDaemon(Daemon):
    probing: asyncio.Task[None] | None = None

    async def close(self) -> None:
        if self.probing:
            self.probing.cancel()
        await self.channel.close()

    def probe(self) -> None:
        async def until_it_answers() -> None:
            while not is_answer(await self._send_probe(self.stub.ListStrategies).code()):
                await asyncio.sleep(PROBE_PAUSE)
            self.misses, self.is_skipped = 0, False

        self.probing = asyncio.create_task(until_it_answers())


class Daemons:
    """Those of one process and event loop, since a channel belongs to both."""

    def __init__(self, settings: Settings, loop: asyncio.AbstractEventLoop | None) -> None:
        kind, library = (AsyncDaemon, grpc.aio) if loop else (BlockingDaemon, grpc)
        self.all = [kind(address, settings, library) for address in settings.addresses]
        self.settings, self.pid, self.turns = settings, os.getpid(), itertools.count()

    def pick(self, turn: int, cause: Exception | None = None) -> Daemon:
        ready = [it for it in self.all if not it.is_skipped]
        if not ready:
            raise cause or Unavailable(
                f"limiterd at {', '.join(self.settings.addresses)} is not answering"
            )
        return ready[turn % len(ready)]


class Attempts:
    """The attempts at one call, within its one deadline."""

    __slots__ = ("call", "daemon", "daemons", "deadline", "timeout", "turn")

    def __init__(self, daemons: Daemons, call: Call[Any]) -> None:
        self.daemons, self.call, self.turn = daemons, call, next(daemons.turns)
        self.daemon = daemons.pick(self.turn)
        self.timeout = daemons.settings.timeout + call.max_wait
        self.deadline = time.monotonic() + self.timeout
        # If this daemon is frozen, the next still has time.
        if call.is_repeatable and not call.max_wait and len(daemons.all) > 1:
            self.timeout /= 2

    def retry(self, status: grpc.RpcError) -> float:
        """Sets up the next attempt and gives the pause before it, or else raises the error."""
        error = from_status(self.daemon.address, status)
        if not isinstance(error, Unavailable):
            raise error from None
        was_sent = not NEVER_SENT.search(status.details() or "")
        is_miss = not was_sent or status.code() == grpc.StatusCode.DEADLINE_EXCEEDED
        if is_miss:
            self.daemon.note_miss()
        pause = 0.0 if is_miss else PAUSE
        self.timeout = self.deadline - time.monotonic() - pause
        if self.timeout < PAUSE or (was_sent and not self.call.is_repeatable):
            raise error from None
        self.turn += 1
        self.daemon = self.daemons.pick(self.turn, error)
        if self.call.max_wait:
            self.call.message.max_wait_sec = max(self.timeout - self.daemons.settings.timeout, 0)
        return pause
