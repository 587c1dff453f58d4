/** For an application's tests: a fake client, and a real daemon on a free port. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { Client } from "./client.js";
import type { Answer, ClientOptions, Message, Method } from "./daemons.js";
import type { LimiterError } from "./errors.js";
import * as pb from "./gen/limiter/v1/limiter.js";
import type { AskOptions, Decision, Keyed } from "./types.js";

/** A call, or one item of a batch or a settlement. Its `method` is as in the proto. */
export interface FakeCall {
  method: string;
  key: string;
  policy: string;
  cost: number;
  tier: string;
}

/** Needs no daemon. It allows everything until it is told otherwise, and keeps its `calls`. */
export class FakeClient extends Client {
  readonly calls: FakeCall[] = [];
  /** While it is set, every call meets it. An `UnavailableError` is an outage. */
  error?: LimiterError;
  readonly #denials = new Map<string, { after: number; retryAfterMs: number }>();

  constructor({ failOpen }: Pick<ClientOptions, "failOpen"> = {}) {
    super(undefined, { failOpen });
  }

  /** Denies `key` once it has been asked about `after` more times. */
  deny(key: string, { after = 0, retryAfterMs = 1000 } = {}): void {
    this.#denials.set(key, { after, retryAfterMs });
  }

  override async *allowStream(
    requests: Iterable<Keyed<AskOptions>> | AsyncIterable<Keyed<AskOptions>>,
  ): AsyncGenerator<Decision> {
    for await (const it of requests) yield this.allow(it.key, it);
  }

  protected override async send<M extends Method>(
    method: M,
    message: Message<M>,
  ): Promise<Answer<M>> {
    const { path, responseDeserialize } = pb.LimiterService[method];
    const { requests, charges, refunds } = message as Partial<
      pb.AllowBatchRequest & pb.SettleRequest
    >;
    const one = message as pb.AllowRequest;
    requests?.forEach((it) => this.#record("Allow", it));
    charges?.forEach((it) => this.#record("Charge", it));
    refunds?.forEach((it) => this.#record("Refund", it));
    if (!requests && !charges) this.#record(path.replace(/.*\//, ""), one);
    if (this.error) throw this.error;

    const empty = responseDeserialize(Buffer.alloc(0));
    if (charges && refunds) {
      const blank = () => pb.ChargeResponse.create();
      return { charges: charges.map(blank), refunds: refunds.map(blank) } as Answer<M>;
    }
    if (!requests) return (method === "allow" ? this.#decide(one.key) : empty) as Answer<M>;
    const responses = requests.map((it) => this.#decide(it.key));
    const {
      allowed = true,
      retryAfterSec,
      headers = {},
    } = responses.find((it) => !it.allowed) ?? {};
    return { ...empty, responses, allowed, retryAfterSec, headers } as Answer<M>;
  }

  #record(
    method: string,
    { key = "", policy = "", cost = 1n, tier = "" }: Partial<pb.AllowRequest>,
  ) {
    this.calls.push({ method, key, policy, cost: Number(cost), tier });
  }

  #decide(key: string): pb.AllowResponse {
    const denial = this.#denials.get(key);
    if (!denial || denial.after-- > 0) return pb.AllowResponse.create({ allowed: true });
    const retryAfterSec = denial.retryAfterMs / 1000;
    const headers = { "retry-after": String(Math.ceil(retryAfterSec)) };
    const reason = pb.Reason.REASON_OVER_LIMIT;
    return pb.AllowResponse.create({ allowed: false, reason, retryAfterSec, headers });
  }
}

export interface Daemon extends AsyncDisposable {
  address: string;
  stop(): Promise<void>;
}

/** Runs the `limiterd serve` that is on the PATH, with these flags and on a free port. */
export async function startDaemon(...flags: string[]): Promise<Daemon> {
  // A developer's own settings could point it at a real store.
  const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith("LIMITERD_"));
  const child = spawn("limiterd", ["serve", "--listen", "127.0.0.1:0", ...flags], {
    env: Object.fromEntries(inherited),
    stdio: ["ignore", "pipe", "inherit"],
  });
  await once(child, "spawn");
  const exited = once(child, "exit");
  const stop = async () => {
    child.kill("SIGKILL");
    await exited;
  };
  const [line] = await Promise.race([once(createInterface(child.stdout), "line"), exited]);
  const address = /^listening on (.*)/.exec(String(line))?.[1];
  if (address) return { address, stop, [Symbol.asyncDispose]: stop };
  await stop();
  throw new Error("limiterd did not start: see its standard error");
}
