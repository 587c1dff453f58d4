// Between the generated messages and the plain types.
import { randomUUID } from "node:crypto";
import { InvalidArgumentError, NotFoundError, type UnavailableError } from "./errors.js";
import * as pb from "./gen/limiter/v1/limiter.js";
import type { AskOptions, Balance, Batch, Decision, KeyState, RefundOptions } from "./types.js";

export function whole(name: string, value: number, least = 0): bigint {
  if (Number.isSafeInteger(value) && value >= least) return BigInt(value);
  throw new InvalidArgumentError(`${name} cannot be ${value}`);
}

const seconds = (millis?: number) => (millis === undefined ? undefined : millis / 1000);
const millis = (seconds?: number) => (seconds === undefined ? undefined : seconds * 1000);

export function toAllow(key: string, it: AskOptions): pb.AllowRequest {
  return {
    key,
    policy: it.policy ?? "",
    cost: it.cost === undefined ? undefined : whole("cost", it.cost),
    tier: it.tier ?? "",
    priority: it.priority ?? "",
    options: it.options ?? {},
    requestId: it.requestId ?? "",
    dryRun: it.dryRun ?? false,
    nowSec: seconds(it.nowMs),
    withHeaders: false,
    maxWaitSec: 0,
  };
}

/** It serves as a charge too. */
export function toRefund(key: string, it: RefundOptions): pb.RefundRequest {
  const requestId = it.requestId || randomUUID();
  return { ...toAllow(key, it), requestId, chargedAtSec: seconds(it.chargedAtMs) };
}

export function decision(it: pb.AllowResponse): Decision {
  return {
    allowed: it.allowed ?? false,
    reason: it.reason ? (pb.Reason[it.reason]?.slice(7).toLowerCase() ?? "other") : undefined,
    message: it.message,
    limit: Number(it.limit),
    windowMs: it.windowSec * 1000,
    remaining: Number(it.remaining ?? 0),
    used: Number(it.used ?? 0),
    credit: it.credit === undefined ? undefined : Number(it.credit),
    crossed: it.crossed,
    retryAfterMs: millis(it.retryAfterSec),
    resetAfterMs: it.resetAfterSec * 1000,
    delayMs: it.delaySec * 1000,
    waitedMs: it.waitedSec * 1000,
    decidedAtMs: it.decidedAtSec * 1000,
    tier: it.tier,
    leaseId: it.leaseId,
    duplicate: it.duplicate,
    exempt: it.exempt,
    estimated: it.estimated,
    degraded: it.degraded,
    headers: it.headers,
  };
}

export function unanswered(allowed: boolean, error: UnavailableError): Decision {
  const empty = decision(pb.AllowResponse.create({ allowed, degraded: true }));
  return { ...empty, reason: "unavailable", message: error.message, error };
}

export function batch(it: pb.AllowBatchResponse, allOrNothing: boolean): Batch {
  for (const { reason, message } of allOrNothing ? it.responses : []) {
    if (reason === pb.Reason.REASON_INVALID) throw new InvalidArgumentError(message);
    if (reason === pb.Reason.REASON_UNKNOWN_POLICY) throw new NotFoundError(message);
  }
  return {
    allowed: it.allowed ?? false,
    decisions: it.responses.map(decision),
    retryAfterMs: millis(it.retryAfterSec),
    delayMs: it.delaySec * 1000,
    headers: it.headers,
  };
}

function standing(it: pb.RefundResponse | pb.GetKeyResponse) {
  return {
    limit: Number(it.limit),
    remaining: Number(it.remaining ?? 0),
    used: Number(it.used ?? 0),
    credit: it.credit === undefined ? undefined : Number(it.credit),
    resetAfterMs: it.resetAfterSec * 1000,
    decidedAtMs: it.decidedAtSec * 1000,
    tier: it.tier,
    degraded: it.degraded,
  };
}

export function balance(it: pb.ChargeResponse | pb.RefundResponse): Balance {
  return { ...standing(it), crossed: "crossed" in it ? it.crossed : [], duplicate: it.duplicate };
}

export function keyState(it: pb.GetKeyResponse): KeyState {
  return {
    ...standing(it),
    strategy: it.strategy,
    source: it.source,
    retryAfterMs: millis(it.retryAfterSec),
    periods: it.periods.map((past) => ({
      startsAtMs: past.startsAtSec * 1000,
      endsAtMs: past.endsAtSec * 1000,
      used: Number(past.used ?? 0),
      creditUsed: Number(past.creditUsed),
      tier: past.tier,
    })),
  };
}
