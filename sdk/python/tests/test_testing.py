"""The helpers for an application's tests. The conformance suite covers the client itself."""

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from limiterd import Request, Unauthorized, Unavailable
from limiterd.asgi import RateLimitMiddleware
from limiterd.testing import FakeCall, FakeClient, daemon


def test_the_fake_serves_middleware_and_can_be_down() -> None:
    fake, app = FakeClient(fail_open=False), FastAPI()
    app.add_middleware(RateLimitMiddleware, client=fake, policy="api", key=lambda it: it.path)
    fake.deny("/a", after=1, retry_after=7)
    site = TestClient(app)
    assert site.get("/a").status_code == 404
    denied = site.get("/a")
    assert (denied.status_code, denied.headers["retry-after"]) == (429, "7")
    assert fake.calls == [FakeCall("Allow", "/a", "api")] * 2
    fake.error = Unavailable()
    assert site.get("/b").status_code == 503


def test_the_fake_keeps_each_item_and_can_refuse_a_token() -> None:
    fake = FakeClient()
    fake.settle(charges=[Request("ann", cost=3)], refunds=[Request("bo", tier="pro")])
    with fake.acquire("cy") as lease:
        assert not lease.lost.is_set()
    expected = [FakeCall("Charge", "ann", cost=3), FakeCall("Refund", "bo", tier="pro")]
    assert fake.calls == [*expected, FakeCall("Allow", "cy")]
    fake.error = Unauthorized()
    with pytest.raises(Unauthorized):
        fake.allow("ann")


def test_a_daemon_that_does_not_start_is_an_error() -> None:
    with pytest.raises(RuntimeError, match="did not start"), daemon("--strategy", "nope"):
        pass
