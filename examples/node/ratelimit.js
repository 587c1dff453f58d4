// Middleware that asks limiterd before each request. With Express: app.use(rateLimit({ ... })).
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

/** @import { IncomingMessage, ServerResponse } from "node:http" */
/** @typedef {{ allowed: boolean, delaySec: number, headers: Record<string, string> }} Answer */

const PROTO = fileURLToPath(new URL("../../proto/limiter/v1/limiter.proto", import.meta.url));
const DEADLINE_MS = 250;
const NO_ANSWER = [grpc.status.UNAVAILABLE, grpc.status.DEADLINE_EXCEEDED];
const CHANNEL_OPTIONS = {
  // Spreads calls over all the addresses that a name has.
  "grpc.service_config": JSON.stringify({ loadBalancingConfig: [{ round_robin: {} }] }),
  // Left alone, gRPC can take two minutes to notice that a daemon is back.
  "grpc.max_reconnect_backoff_ms": 1000,
};

const service = protoLoader.loadSync(PROTO, { defaults: true })["limiter.v1.Limiter"];
const Limiter = grpc.makeClientConstructor(
  /** @type {grpc.ServiceDefinition} */ (service),
  "Limiter",
);

/**
 * Limits each `key`. When no daemon answers, it serves everyone if `failOpen`, and else nobody.
 * @param {{ addresses: string[], key: (request: IncomingMessage) => string, failOpen: boolean }} options
 * @returns {(request: IncomingMessage, response: ServerResponse, next: () => void) => Promise<unknown>}
 */
export function rateLimit({ addresses, key, failOpen }) {
  const ask = connect(addresses);
  return async (request, response, next) => {
    const asking = ask(key(request));
    let answer;
    try {
      answer = await asking;
    } catch (error) {
      const { code } = /** @type {grpc.ServiceError} */ (error);
      // A key that is too long must not be a way round the limit.
      if (code === grpc.status.INVALID_ARGUMENT) return response.writeHead(400).end();
      console.warn(`limiterd gave no verdict: ${grpc.status[code]}`);
      return failOpen ? next() : response.writeHead(503).end();
    }
    for (const [name, value] of Object.entries(answer.headers)) response.setHeader(name, value);
    if (!answer.allowed) return response.writeHead(429).end();
    // A pacing strategy gives each request its turn.
    if (answer.delaySec > 0) await sleep(answer.delaySec * 1000);
    next();
  };
}

/**
 * Gives a function that asks about a key. It goes round the daemons twice, since a connection may
 * have broken while it was idle.
 * @param {string[]} addresses
 * @returns {(key: string) => Promise<Answer>}
 */
function connect(addresses) {
  const daemons = addresses.map((address) => {
    const client = new Limiter(address, grpc.credentials.createInsecure(), CHANNEL_OPTIONS);
    return promisify(client.Allow.bind(client));
  });
  let lastToAnswer = 0;
  return async (key) => {
    // The id makes all the tries count once.
    const request = { key, requestId: randomUUID(), withHeaders: true };
    for (let daemon = lastToAnswer, tries = 1; ; daemon = (daemon + 1) % daemons.length, tries++) {
      try {
        const answer = await daemons[daemon](request, { deadline: Date.now() + DEADLINE_MS });
        lastToAnswer = daemon;
        return answer;
      } catch (error) {
        const { code } = /** @type {grpc.ServiceError} */ (error);
        if (tries >= 2 * daemons.length || !NO_ANSWER.includes(code)) throw error;
      }
    }
  };
}
