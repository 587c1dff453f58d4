// What the Express and Fastify middleware share: from a request to limits, and from a verdict back.
import type { IncomingMessage, ServerResponse } from "node:http";
import { finished } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import ipaddr from "ipaddr.js";
import { Client } from "./client.js";
import { InvalidArgumentError, LimiterError, log, logFailure } from "./errors.js";
import { Lease } from "./lease.js";

const MOST_BYTES = 1024;

/** What the requests of Express, Fastify and `node:http` all have. */
export type HttpRequest = Pick<IncomingMessage, "headers" | "socket">;
/** A header that was sent twice is an array. */
type Text = string | string[] | null | undefined;
type From<Request, T> = (request: Request) => T | Promise<T>;

/** One limit on each request. */
export interface Limit<Request> {
  policy?: string;
  /** A request for which it gives nothing is limited by its peer's address. */
  key?: From<Request, Text | number>;
  cost?: number | From<Request, number>;
  tier?: string | From<Request, Text>;
  priority?: string | From<Request, Text>;
  /** Whether this limit leaves a request alone. */
  skip?: From<Request, boolean>;
}

/** The fields of one limit, or several `limits`, of which all are counted or none. */
export type RateLimitOptions<Request> = { client?: Client; maxWaitMs?: number } & (
  | (Limit<Request> & { limits?: never })
  | ({ [Field in keyof Limit<Request>]?: never } & { limits: Limit<Request>[] })
);

/** What becomes of one request. */
interface Verdict {
  /** The status to refuse it with. */
  refusal?: number;
  headers: Record<string, string>;
}

function parse(text = "") {
  const bare = text.trim().replace(/^\[(.*)\].*|^([^:]*):\d+$/, "$1$2");
  return ipaddr.isValid(bare) ? ipaddr.process(bare) : undefined;
}

/**
 * A key by the client's address, which the client cannot forge.
 *
 * X-Forwarded-For is read from its end, and only as far as it was written by `trustedProxies`,
 * which are addresses or ranges. A Unix socket counts as 127.0.0.1.
 */
export function clientAddress(...trustedProxies: string[]): (request: HttpRequest) => string {
  const trusted = trustedProxies.map((it) =>
    ipaddr.parseCIDR(it.includes("/") ? it : `${it}/${it.includes(":") ? 128 : 32}`),
  );
  return ({ headers, socket }) => {
    let address = parse(socket.remoteAddress) ?? ipaddr.parse("127.0.0.1");
    for (const hop of String(headers["x-forwarded-for"] ?? "")
      .split(",")
      .reverse()) {
      const isTrusted = trusted.some((it) => it[0].kind() === address.kind() && address.match(it));
      const earlier = isTrusted && parse(hop);
      if (!earlier) break;
      address = earlier;
    }
    return address.toString();
  };
}

const byPeer = clientAddress();

async function item<Request extends HttpRequest>(limit: Limit<Request>, request: Request) {
  // What gRPC cannot carry must not be a way round the limit.
  const text = async (given?: string | From<Request, Text | number>) =>
    String((typeof given === "function" ? await given(request) : given) ?? "").slice(
      0,
      MOST_BYTES + 1,
    );
  return {
    key: (await text(limit.key)) || byPeer(request),
    policy: limit.policy,
    cost: typeof limit.cost === "function" ? await limit.cost(request) : limit.cost,
    tier: await text(limit.tier),
    priority: await text(limit.priority),
  };
}

/** Gives a function that decides a request. Any leases are held until its response has ended. */
export function limiter<Request extends HttpRequest>(options: RateLimitOptions<Request>) {
  const { client = new Client(), maxWaitMs, limits = [options] } = options;

  async function ask(request: Request, response: ServerResponse): Promise<Verdict> {
    const items = [];
    for (const it of limits) if (!(await it.skip?.(request))) items.push(await item(it, request));
    if (items.length === 0) return { headers: {} };
    const hangUp = maxWaitMs ? new AbortController() : undefined;
    if (hangUp) finished(response, () => hangUp.abort(new InvalidArgumentError("it has hung up")));
    const askedAt = performance.now();
    const { allowed, decisions, delayMs, headers, error } = await client.allowAll(items, {
      maxWaitMs,
      withHeaders: true,
      signal: hangUp?.signal,
    });
    if (!allowed) return { refusal: error ? 503 : 429, headers };
    for (const [place, it] of items.entries()) {
      if (!decisions[place]?.leaseId) continue;
      const lease = new Lease(client, it, decisions[place], askedAt);
      finished(response, () => void lease.release());
    }
    if (delayMs) await sleep(delayMs);
    return { headers };
  }

  return async (request: Request, response: ServerResponse): Promise<Verdict> => {
    try {
      // A socket that has closed no longer has its address, and nobody is left to serve.
      return request.socket.destroyed
        ? { refusal: 400, headers: {} }
        : await ask(request, response);
    } catch (error) {
      if (!(error instanceof LimiterError)) throw error;
      // Else a key that is too long would be a way round the limit.
      if (error instanceof InvalidArgumentError) {
        if (!response.destroyed) log("refusing a request", error);
        return { refusal: 400, headers: {} };
      }
      logFailure(client.failOpen, error);
      return { refusal: client.failOpen ? undefined : 503, headers: {} };
    }
  };
}
