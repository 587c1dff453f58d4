// The helpers for an application's tests. The conformance suite covers the client itself.
import assert from "node:assert/strict";
import { test } from "node:test";
import fastify from "fastify";
import { UnauthorizedError, UnavailableError } from "limiterd";
import { rateLimit } from "limiterd/fastify";
import { FakeClient, startDaemon } from "limiterd/testing";

test("the fake serves middleware, and can be down", async () => {
  const client = new FakeClient({ failOpen: false });
  const limit = rateLimit({ client, policy: "api", key: (request) => request.url });
  const app = fastify().addHook("onRequest", limit);
  client.deny("/a", { after: 1, retryAfterMs: 7000 });
  assert.equal((await app.inject("/a")).statusCode, 404);
  const denied = await app.inject("/a");
  assert.deepEqual([denied.statusCode, denied.headers["retry-after"]], [429, "7"]);
  assert.deepEqual(client.calls[1], {
    method: "Allow",
    key: "/a",
    policy: "api",
    cost: 1,
    tier: "",
  });
  client.error = new UnavailableError();
  assert.equal((await app.inject("/b")).statusCode, 503);
});

test("the fake keeps each item, and can refuse a token", async () => {
  const fake = new FakeClient();
  await fake.settle({ charges: [{ key: "ann", cost: 3 }], refunds: [{ key: "bo" }] });
  await (await fake.acquire("cy")).release();
  const calls = fake.calls.map((it) => `${it.method} ${it.key} ${it.cost}`);
  assert.deepEqual(calls, ["Charge ann 3", "Refund bo 1", "Allow cy 1"]);
  fake.error = new UnauthorizedError();
  await assert.rejects(fake.allow("ann"), UnauthorizedError);
});

test("a daemon that does not start is an error", async () => {
  await assert.rejects(startDaemon("--strategy", "nope"), /did not start/);
});
