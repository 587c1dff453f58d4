// Drives the Node library.
import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import express from "express";
import fastify from "fastify";
import * as limiterd from "limiterd";
import { rateLimit as forExpress } from "limiterd/express";
import { rateLimit as forFastify } from "limiterd/fastify";
import { AllowRequest, LimiterClient, ListPoliciesRequest } from "limiterd/proto";

/** @typedef {Record<string, any>} Fields */

const grpc = createRequire(import.meta.resolve("limiterd"))("@grpc/grpc-js");
const ERRORS = {
  UnavailableError: "unavailable",
  UnauthorizedError: "unauthorized",
  NotFoundError: "not_found",
  InvalidArgumentError: "invalid",
  RateLimitedError: "rate_limited",
};

/** @type {limiterd.Client} */
let client;
/** @type {limiterd.Lease} */
let lease;
/** @type {(request: AllowRequest) => Promise<Fields>} */
let bare;

/** @param {Fields} it */
const item = (it) => ({ ...it, requestId: it.id, maxWaitMs: it.max_wait * 1000 });

/** @param {Fields} it */
const fields = ({ error, crossed, retryAfterMs, ...it }) => ({
  ...it,
  failed: error !== undefined,
  crossed: crossed?.join(),
  retry_after: retryAfterMs / 1000,
});

/** @param {limiterd.Decision[]} all */
const verdicts = (all) => ({ verdicts: all.map((it) => (it.allowed ? "+" : "-")).join("") });

/** @param {Fields} step */
async function serve({ framework, port, limits: policies, trusted }) {
  const byAddress = limiterd.clientAddress(...trusted);
  const limits = policies.map((policy) => ({
    policy,
    key: policy === "by-address" ? byAddress : (it) => it.headers["x-user"],
    cost: (it) => Number(it.headers["x-cost"] ?? 1),
    tier: (it) => it.headers["x-tier"],
  }));
  const answer = (request) => sleep(1000 * Number(request.headers["x-sleep"] ?? 0), "hello");
  if (framework === "express") {
    const app = express().use(forExpress({ client, limits }));
    app.get("/", async (request, response) => response.send(await answer(request)));
    await once(app.listen(port, "127.0.0.1"), "listening");
  } else {
    const app = fastify().addHook("onRequest", forFastify({ client, limits }));
    await app.get("/", answer).listen({ port, host: "127.0.0.1" });
  }
}

/** @type {Record<string, (it: Fields) => unknown>} */
const COMMANDS = {
  connect({ address, token, fail_open, pem }) {
    const tls = pem && {
      ca: readFileSync(pem),
      cert: readFileSync(pem),
      key: readFileSync(`${pem}.key`),
    };
    client = new limiterd.Client(address, { token, failOpen: fail_open, tls });
    const stub = new LimiterClient(address ?? "unused", grpc.credentials.createInsecure());
    bare = promisify(stub.allow.bind(stub));
  },
  allow: async (it) => fields(await client.allow(it.key, item(it))),
  allow_all: async (it) => verdicts((await client.allowAll(it.items.map(item))).decisions),
  allow_each: async (it) => verdicts((await client.allowEach(it.items.map(item))).decisions),
  async allow_stream(it) {
    const decisions = [];
    for await (const answer of client.allowStream(it.items.map(item))) decisions.push(answer);
    return verdicts(decisions);
  },
  charge: async (it) => fields(await client.charge(it.key, item(it))),
  refund: async (it) => fields(await client.refund(it.key, item(it))),
  settle: async (it) => fields((await client.settle(it)).charges[0]),
  credit: (it) => client.credit(it.key, it.amount, item(it)),
  back_off: (it) => client.backOff(it.key, it.seconds * 1000, it),
  reset_key: (it) => client.resetKey(it.key, it),
  get_key: (it) => client.getKey(it.key, it),
  list_strategies: async () => ({ count: Object.keys(await client.listStrategies()).length }),
  async list_policies() {
    const list = promisify(client.stub.listPolicies.bind(client.stub));
    return { count: (await list(ListPoliciesRequest.create(), client.metadata)).policies.length };
  },
  async acquire({ key, policy }) {
    lease = await client.acquire(key, { policy });
    return fields(lease.decision);
  },
  lost: () => ({ lost: lease.signal.aborted }),
  release: () => lease[Symbol.asyncDispose](),
  serve,
  fetch: async ({ policy, url }) => ({
    status: (await limiterd.limitedFetch({ client, policy })(url)).status,
  }),
  async time(it) {
    const call = it.bare
      ? () => bare(AllowRequest.create({ key: "ann" }))
      : () => client.allow("ann");
    const times = new Float64Array(it.calls);
    for (const place of times.keys()) {
      const started = performance.now();
      const answer = await call();
      times[place] = performance.now() - started;
      assert(answer.allowed && answer.remaining);
    }
    return { us: 1000 * times.sort()[it.calls >> 1] };
  },
};

for await (const line of createInterface(process.stdin)) {
  const command = JSON.parse(line);
  try {
    console.log(JSON.stringify((await COMMANDS[command.do](command)) ?? {}));
  } catch (error) {
    if (!(error instanceof limiterd.LimiterError)) throw error;
    console.log(JSON.stringify({ error: ERRORS[error.name] ?? "other", message: error.message }));
  }
}
