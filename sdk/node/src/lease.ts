import { setTimeout as sleep } from "node:timers/promises";
import type { Client } from "./client.js";
import { LimiterError, log } from "./errors.js";
import type { Decision, Keyed, KeyOptions } from "./types.js";

const RETRY_AFTER_MS = 100;
/** A longer timer would fire at once. */
const LONGEST_SLEEP_MS = 2 ** 31 - 1;

/** A permit that is held until it is released, as at the end of an `await using` block. */
export class Lease implements AsyncDisposable {
  readonly #client: Client;
  readonly #request: Keyed<KeyOptions>;
  readonly #lost = new AbortController();
  readonly #released = new AbortController();

  constructor(
    client: Client,
    request: Keyed<KeyOptions>,
    readonly decision: Decision,
    askedAt: number,
  ) {
    this.#client = client;
    this.#request = request;
    // It rejects when the lease is released.
    if (decision.leaseId) this.#keep(askedAt + decision.waitedMs).catch(() => {});
  }

  /** Aborts when the lease has ended or could not be renewed. Its place may be another's. */
  get signal(): AbortSignal {
    return this.#lost.signal;
  }

  async release(): Promise<void> {
    if (!this.decision.leaseId || this.#released.signal.aborted) return;
    this.#released.abort();
    await this.#client
      .release(this.#request.key, this.decision.leaseId, this.#request)
      .catch((error) => log("leaving a lease to run out", error));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.release();
  }

  async #keep(began: number): Promise<void> {
    const { leaseId, windowMs } = this.decision;
    const { signal } = this.#released;
    let [due, endsAt] = [began + windowMs / 3, began + windowMs];
    for (;;) {
      const pause = Math.min(Math.max(due - performance.now(), 0), LONGEST_SLEEP_MS);
      await sleep(pause, undefined, { signal, ref: false });
      const askedAt = performance.now();
      try {
        const lasts = await this.#client.renew(this.#request.key, leaseId, this.#request);
        if (lasts === undefined) break;
        [due, endsAt] = [askedAt + lasts / 3, askedAt + lasts];
      } catch {
        due = performance.now() + RETRY_AFTER_MS;
        if (due + this.#client.timeoutMs >= endsAt) break;
      }
    }
    if (!signal.aborted) this.#lost.abort(new LimiterError("the lease is lost"));
  }
}
