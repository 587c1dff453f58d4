// The daemons that a client was given: which to ask, and whether to ask again.
import { setTimeout as sleep } from "node:timers/promises";
import { credentials, Metadata, type ServiceError, status } from "@grpc/grpc-js";
import { fromStatus, UnavailableError } from "./errors.js";
import { LimiterClient, LimiterService } from "./gen/limiter/v1/limiter.js";

const MISSES_TO_SKIP = 3;
const PAUSE_MS = 25;
const PROBE_TIMEOUT_MS = 1000;
const CHANNEL_OPTIONS = {
  // Spreads calls over all the addresses that a name has.
  "grpc.service_config": JSON.stringify({ loadBalancingConfig: [{ round_robin: {} }] }),
  // Drops a frozen one from among those.
  "grpc.keepalive_time_ms": 10_000,
  "grpc.keepalive_timeout_ms": 2000,
  "grpc.keepalive_permit_without_calls": 1,
  // Left alone, gRPC can take two minutes to notice that a daemon is back.
  "grpc.initial_reconnect_backoff_ms": 100,
  "grpc.max_reconnect_backoff_ms": 1000,
};
// gRPC tells in no other way that a call had no connection to go over.
const NEVER_SENT = /No connection established|Name resolution failed/;

export interface ClientOptions {
  /** Defaults to LIMITERD_TOKEN. */
  token?: string;
  /** The deadline of a whole call, to which its wait is added. The default is 250. */
  timeoutMs?: number;
  /** The verdict when no daemon answers. The default is true. */
  failOpen?: boolean;
  /** PEM. An `https://` address alone trusts the system's certificates. */
  tls?: { ca?: Buffer; cert?: Buffer; key?: Buffer };
}

type Service = typeof LimiterService;
export type Method = keyof Service;
export type Message<M extends Method> = ReturnType<Service[M]["requestDeserialize"]>;
export type Answer<M extends Method> = ReturnType<Service[M]["responseDeserialize"]>;

export interface Sending {
  /** Whether it counts once however often it is sent. */
  isRepeatable: boolean;
  maxWaitMs?: number;
  signal?: AbortSignal;
}

/** One address, with its breaker: after a few misses it is skipped until it answers a probe. */
class Daemon {
  readonly stub: LimiterClient;
  misses = 0;
  isSkipped = false;
  isClosed = false;

  constructor(
    readonly address: string,
    tls: ClientOptions["tls"],
    readonly metadata: Metadata,
  ) {
    const security =
      tls || address.startsWith("https://")
        ? credentials.createSsl(tls?.ca, tls?.key, tls?.cert)
        : credentials.createInsecure();
    this.stub = new LimiterClient(address.replace(/^https?:\/\//, ""), security, CHANNEL_OPTIONS);
  }

  /** Resolves to the status if the call fails. */
  attempt<M extends Method>(method: M, message: Message<M>, ms: number, signal?: AbortSignal) {
    type Outcome = { answer: Answer<M> } | { failure: ServiceError };
    return new Promise<Outcome>((resolve) => {
      const cancel = () => call.cancel();
      const send = this.stub[method] as LimiterClient["allow"];
      const options = { deadline: Date.now() + ms };
      const call = send.call(this.stub, message as never, this.metadata, options, (failure, it) => {
        signal?.removeEventListener("abort", cancel);
        resolve(failure ? { failure } : { answer: it as Answer<M> });
      });
      signal?.addEventListener("abort", cancel);
    });
  }

  noteMiss(): void {
    if (++this.misses < MISSES_TO_SKIP || this.isSkipped) return;
    this.isSkipped = true;
    void this.probe();
  }

  private async probe(): Promise<void> {
    while (!this.isClosed) {
      const outcome = await this.attempt("listStrategies", {}, PROBE_TIMEOUT_MS);
      const error = "failure" in outcome && fromStatus(this.address, outcome.failure);
      if (!(error instanceof UnavailableError)) break;
      // Between probes, nothing keeps the process from exiting.
      await sleep(100, undefined, { ref: false });
    }
    [this.misses, this.isSkipped] = [0, false];
  }
}

function isMiss({ code, details }: ServiceError): boolean {
  return code === status.DEADLINE_EXCEEDED || NEVER_SENT.test(details);
}

export class Daemons {
  readonly metadata = new Metadata();
  readonly timeoutMs: number;
  readonly #all: Daemon[];
  #turns = 0;

  constructor(address: string | readonly string[] | undefined, options: ClientOptions) {
    const token = (options.token ?? process.env.LIMITERD_TOKEN ?? "").trim();
    // gRPC's own error would show it.
    if (/[^ -~]/.test(token)) throw new TypeError("limiterd's token is not plain text");
    if (token) this.metadata.set("authorization", `Bearer ${token}`);
    const addresses = String(address || process.env.LIMITERD_ADDR || "127.0.0.1:50051");
    const each = addresses.match(/[^\s,]+/g);
    if (!each) throw new TypeError("limiterd has no address");
    this.#all = each.map((it) => new Daemon(it, options.tls, this.metadata));
    this.timeoutMs = options.timeoutMs ?? 250;
  }

  pick(turn = this.#turns++, cause?: Error): Daemon {
    const ready = this.#all.filter((it) => !it.isSkipped);
    const daemon = ready[turn % ready.length];
    if (daemon) return daemon;
    const addresses = this.#all.map((it) => it.address).join(", ");
    throw cause ?? new UnavailableError(`limiterd at ${addresses} is not answering`);
  }

  /** Makes as many attempts as are safe, within one deadline. */
  async send<M extends Method>(method: M, message: Message<M>, how: Sending): Promise<Answer<M>> {
    const { isRepeatable, maxWaitMs = 0, signal } = how;
    const deadline = performance.now() + this.timeoutMs + maxWaitMs;
    // If the first daemon is frozen, the next still has time.
    const parts = isRepeatable && !maxWaitMs && this.#all.length > 1 ? 2 : 1;
    let timeLeft = (this.timeoutMs + maxWaitMs) / parts;
    let error: Error | undefined;
    for (let turn = this.#turns++; ; turn++) {
      signal?.throwIfAborted();
      const daemon = this.pick(turn, error);
      const outcome = await daemon.attempt(method, message, timeLeft, signal);
      if ("answer" in outcome) {
        daemon.misses = 0;
        return outcome.answer;
      }
      signal?.throwIfAborted();
      error = fromStatus(daemon.address, outcome.failure);
      if (!(error instanceof UnavailableError)) throw error;
      if (isMiss(outcome.failure)) daemon.noteMiss();
      if (!isRepeatable && !NEVER_SENT.test(outcome.failure.details)) throw error;
      if (!isMiss(outcome.failure)) await sleep(PAUSE_MS);
      timeLeft = deadline - performance.now();
      if (timeLeft < PAUSE_MS) throw error;
      const maxWaitSec = Math.max(timeLeft - this.timeoutMs, 0) / 1000;
      if (maxWaitMs) message = { ...message, maxWaitSec };
    }
  }

  close(): void {
    for (const daemon of this.#all) {
      daemon.isClosed = true;
      daemon.stub.close();
    }
  }
}
