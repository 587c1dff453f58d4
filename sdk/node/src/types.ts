// Requests and results. Times are in milliseconds, and moments count from the Unix epoch.
import type { UnavailableError } from "./errors.js";

export interface KeyOptions {
  /** The default policy, if left out. */
  policy?: string;
  tier?: string;
  /** A calendar's `timeZone` or `anchor`, from your own records. */
  options?: Record<string, string>;
  /** The time to decide at, in place of the daemon's clock. */
  nowMs?: number;
}

export interface ChargeOptions extends KeyOptions {
  /** A whole number, and 1 if left out. */
  cost?: number;
  /** Makes it count once however often it is sent. */
  requestId?: string;
}

export interface RefundOptions extends ChargeOptions {
  /** The `decidedAtMs` of what is refunded. Left out, it is the newest usage. */
  chargedAtMs?: number;
}

export interface AskOptions extends ChargeOptions {
  priority?: string;
  /** Gets the answer and counts nothing. */
  dryRun?: boolean;
}

export interface CallOptions {
  /** How long to wait for a turn. It is added to the deadline. */
  maxWaitMs?: number;
  withHeaders?: boolean;
  /** Gives up on the call. A request that is still waiting counts nothing. */
  signal?: AbortSignal;
}

/** One item of a batch, a stream or a settlement. */
export type Keyed<Options> = Options & { key: string };

export interface Decision {
  allowed: boolean;
  /**
   * Why it was denied, or would have been under a shadow policy: `over_limit`, `blocked` and so on.
   * It is `unavailable` if no daemon answered.
   */
  reason?: string;
  message: string;
  limit: number;
  windowMs: number;
  remaining: number;
  used: number;
  credit?: number;
  /** The thresholds that this request took the key to or past, as percentages. */
  crossed: number[];
  /** When the same request will be allowed, if waiting helps. */
  retryAfterMs?: number;
  resetAfterMs: number;
  /** Under a pacing strategy, how long to wait before going ahead. */
  delayMs: number;
  waitedMs: number;
  decidedAtMs: number;
  tier: string;
  leaseId: string;
  duplicate: boolean;
  exempt: boolean;
  estimated: boolean;
  /** It was decided without the usual state, by a daemon or else by this client. */
  degraded: boolean;
  headers: Record<string, string>;
  /** Set if no daemon answered. `allowed` is then the client's `failOpen`. */
  error?: UnavailableError;
}

export interface Batch extends Pick<Decision, "retryAfterMs" | "delayMs" | "headers" | "error"> {
  /** Whether all are allowed. */
  allowed: boolean;
  decisions: Decision[];
}

type Standing = Pick<
  Decision,
  "limit" | "remaining" | "used" | "credit" | "resetAfterMs" | "decidedAtMs" | "tier" | "degraded"
>;

/** A key after a charge or a refund. */
export interface Balance extends Standing, Pick<Decision, "crossed" | "duplicate"> {}

export interface Settled {
  charges: Balance[];
  refunds: Balance[];
}

export interface Credited {
  credit: number;
  remaining: number;
  duplicate: boolean;
}

/** What a key used in a period that has ended. */
export interface Period {
  startsAtMs: number;
  endsAtMs: number;
  used: number;
  creditUsed: number;
  tier: string;
}

export interface KeyState extends Standing, Pick<Decision, "retryAfterMs"> {
  strategy: string;
  /** Where its limit comes from: `policy`, `tier` or `override`. */
  source: string;
  periods: Period[];
}
