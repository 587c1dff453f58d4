/// <reference lib="esnext.disposable" preserve="true" />
import { randomUUID } from "node:crypto";
import { Readable, type Writable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { setTimeout as sleep } from "node:timers/promises";
import type { Metadata, ServiceError } from "@grpc/grpc-js";
import * as convert from "./convert.js";
import type { Answer, ClientOptions, Message, Method, Sending } from "./daemons.js";
import { Daemons } from "./daemons.js";
import { fromStatus, logFailure, RateLimitedError, UnavailableError } from "./errors.js";
import type { LimiterClient } from "./gen/limiter/v1/limiter.js";
import { Lease } from "./lease.js";
import type {
  AskOptions,
  Balance,
  Batch,
  CallOptions,
  ChargeOptions,
  Credited,
  Decision,
  Keyed,
  KeyOptions,
  KeyState,
  RefundOptions,
  Settled,
} from "./types.js";

type Items = Iterable<Keyed<AskOptions>>;
type InPolicy = Pick<KeyOptions, "policy">;

const REPEATABLE = { isRepeatable: true };

export class Client {
  readonly failOpen: boolean;
  readonly #daemons: Daemons;

  /**
   * Connects on the first call, so a service can start while its daemon is down.
   *
   * `address` is HOST:PORT, https://HOST:PORT or unix:PATH, or several of one fleet, as an array or
   * with commas between them. It defaults to LIMITERD_ADDR.
   */
  constructor(address?: string | readonly string[], options: ClientOptions = {}) {
    this.#daemons = new Daemons(address, options);
    this.failOpen = options.failOpen ?? true;
  }

  /** Decides one request, and counts it if it is allowed. If no daemon answers, it has `error`. */
  async allow(key: string, options: AskOptions & CallOptions = {}): Promise<Decision> {
    const { maxWaitMs = 0, withHeaders = false, signal } = options;
    const message = convert.toAllow(key, options);
    [message.withHeaders, message.maxWaitSec] = [withHeaders, maxWaitMs / 1000];
    if (maxWaitMs) message.requestId ||= randomUUID();
    const isRepeatable = message.requestId !== "" || message.dryRun;
    try {
      return convert.decision(
        await this.send("allow", message, { isRepeatable, maxWaitMs, signal }),
      );
    } catch (error) {
      return this.#unanswered(error);
    }
  }

  /** Decides up to 1,000 requests as one: all are counted, or none. */
  allowAll(requests: Items, options: CallOptions = {}): Promise<Batch> {
    return this.#batch(requests, true, options);
  }

  /** Decides up to 1,000 requests in order. One that is bad is denied, with a `message`. */
  allowEach(requests: Items, options: Omit<CallOptions, "maxWaitMs"> = {}): Promise<Batch> {
    return this.#batch(requests, false, options);
  }

  /** Answers each request in order. It has no deadline, and throws if the stream breaks. */
  async *allowStream(requests: Items | AsyncIterable<Keyed<AskOptions>>): AsyncGenerator<Decision> {
    const { stub, address } = this.#daemons.pick();
    const stream = stub.allowStream(this.metadata);
    async function* messages() {
      for await (const it of requests) yield convert.toAllow(it.key, it);
    }
    // Its failure destroys the stream, and so is thrown below.
    pipeline(Readable.from(messages()), stream as Writable).catch(() => {});
    try {
      for await (const answer of stream) yield convert.decision(answer);
    } catch (error) {
      throw "details" in (error as Error) ? fromStatus(address, error as ServiceError) : error;
    } finally {
      stream.on("error", () => {}).cancel();
    }
  }

  /**
   * Takes a permit, to hold with `await using`, or else throws a `RateLimitedError`. It waits out
   * any pacing delay. Under `concurrency`, it renews the lease until that is released.
   */
  async acquire(
    key: string,
    options: Pick<AskOptions, "policy" | "cost" | "tier" | "priority"> & CallOptions = {},
  ): Promise<Lease> {
    const askedAt = performance.now();
    // By the id, a lease whose answer is lost is found again.
    const decision = await this.allow(key, { ...options, requestId: randomUUID() });
    if (!decision.allowed) throw new RateLimitedError(decision);
    if (decision.delayMs) await sleep(decision.delayMs, undefined, { signal: options.signal });
    return new Lease(this, { ...options, key }, decision, askedAt);
  }

  /** Counts a cost, even past the limit. Give a `requestId` to try again after a failure. */
  async charge(key: string, options: ChargeOptions = {}): Promise<Balance> {
    return convert.balance(await this.send("charge", convert.toRefund(key, options), REPEATABLE));
  }

  /** Gives usage back. */
  async refund(key: string, options: RefundOptions = {}): Promise<Balance> {
    return convert.balance(await this.send("refund", convert.toRefund(key, options), REPEATABLE));
  }

  /** Applies all of the charges and refunds, or none. */
  async settle(items: {
    charges?: Keyed<ChargeOptions>[];
    refunds?: Keyed<RefundOptions>[];
  }): Promise<Settled> {
    const messages = (list: Keyed<RefundOptions>[] = []) =>
      list.map((it) => convert.toRefund(it.key, it));
    const message = { charges: messages(items.charges), refunds: messages(items.refunds) };
    const { charges, refunds } = await this.send("settle", message, REPEATABLE);
    return { charges: charges.map(convert.balance), refunds: refunds.map(convert.balance) };
  }

  /** Adds to a key's credit, or takes from it, once for each `requestId`. It is an admin call. */
  async credit(
    key: string,
    amount: number,
    options: Pick<ChargeOptions, "policy" | "requestId"> = {},
  ): Promise<Credited> {
    const exact = convert.whole("amount", amount, Number.MIN_SAFE_INTEGER);
    const message = { ...convert.toRefund(key, options), amount: exact, note: "" };
    const { credit = 0, remaining = 0, duplicate } = await this.send("credit", message, REPEATABLE);
    return { credit: Number(credit), remaining: Number(remaining), duplicate };
  }

  /** Blocks a key for up to an hour, as when the service that it stands for has answered 429. */
  async backOff(key: string, ms: number, { policy = "" }: InPolicy = {}): Promise<void> {
    await this.send("backOff", { key, policy, forSec: ms / 1000 }, REPEATABLE);
  }

  /** Gives how long the lease now lasts, or nothing if it has ended. A `Lease` does this itself. */
  async renew(
    key: string,
    leaseId: string,
    { policy = "", tier = "" }: Pick<KeyOptions, "policy" | "tier"> = {},
  ): Promise<number | undefined> {
    const answer = await this.send("renew", { key, policy, tier, leaseId }, REPEATABLE);
    return answer.renewed ? answer.leaseSec * 1000 : undefined;
  }

  /** Ends a lease. It is false if that had ended already. */
  async release(key: string, leaseId: string, { policy = "" }: InPolicy = {}): Promise<boolean> {
    return (await this.send("release", { key, policy, leaseId }, REPEATABLE)).released ?? false;
  }

  /** Makes a key the same as a new one, but for its credit and its past periods. */
  async resetKey(key: string, { policy = "" }: InPolicy = {}): Promise<void> {
    await this.send("resetKey", { key, policy, note: "" }, { isRepeatable: false });
  }

  /** Shows how a key stands, and changes nothing. */
  async getKey(key: string, options: KeyOptions = {}): Promise<KeyState> {
    return convert.keyState(await this.send("getKey", convert.toAllow(key, options), REPEATABLE));
  }

  /** The description of each strategy, by its name. */
  async listStrategies(): Promise<Record<string, string>> {
    const { strategies } = await this.send("listStrategies", {}, REPEATABLE);
    return Object.fromEntries(strategies.map((it) => [it.name, it.description]));
  }

  /** The generated stub of one daemon, for admin calls. Pass it `metadata`. */
  get stub(): LimiterClient {
    return this.#daemons.pick(0).stub;
  }

  /** The token, for each call on `stub`. */
  get metadata(): Metadata {
    return this.#daemons.metadata;
  }

  get timeoutMs(): number {
    return this.#daemons.timeoutMs;
  }

  close(): void {
    this.#daemons.close();
  }

  [Symbol.dispose](): void {
    this.close();
  }

  protected send<M extends Method>(
    method: M,
    message: Message<M>,
    how: Sending,
  ): Promise<Answer<M>> {
    return this.#daemons.send(method, message, how);
  }

  async #batch(items: Items, allOrNothing: boolean, options: CallOptions): Promise<Batch> {
    const { maxWaitMs = 0, withHeaders = false, signal } = options;
    const requests = Array.from(items, (it) => convert.toAllow(it.key, it));
    if (maxWaitMs) for (const it of requests) it.requestId ||= randomUUID();
    const isRepeatable = requests.every((it) => it.requestId || it.dryRun);
    const message = { requests, allOrNothing, withHeaders, maxWaitSec: maxWaitMs / 1000 };
    try {
      const answer = await this.send("allowBatch", message, { isRepeatable, maxWaitMs, signal });
      return convert.batch(answer, allOrNothing);
    } catch (cause) {
      const decision = this.#unanswered(cause);
      const { allowed, error } = decision;
      return { allowed, decisions: requests.map(() => decision), delayMs: 0, headers: {}, error };
    }
  }

  #unanswered(error: unknown): Decision {
    if (!(error instanceof UnavailableError)) throw error;
    logFailure(this.failOpen, error);
    return convert.unanswered(this.failOpen, error);
  }
}
