import { type ServiceError, status } from "@grpc/grpc-js";
import type { Decision } from "./types.js";

/** A call that gave no result. */
export class LimiterError extends Error {
  override name = this.constructor.name;
}

/** No daemon answered in time. The call may have counted. */
export class UnavailableError extends LimiterError {}

/** The token is missing or wrong, or the call is outside its role or scope. */
export class UnauthorizedError extends LimiterError {}

/** There is no such policy. */
export class NotFoundError extends LimiterError {}

/** A field is outside what is accepted, as a key that is empty or too long. */
export class InvalidArgumentError extends LimiterError {}

/** A lease or an outgoing request was denied. */
export class RateLimitedError extends LimiterError {
  constructor(readonly decision: Decision) {
    super(`denied by limiterd: ${decision.reason}`);
  }
}

const KINDS = new Map<status, typeof LimiterError>([
  [status.UNAUTHENTICATED, UnauthorizedError],
  [status.PERMISSION_DENIED, UnauthorizedError],
  [status.NOT_FOUND, NotFoundError],
  [status.INVALID_ARGUMENT, InvalidArgumentError],
  [status.OUT_OF_RANGE, InvalidArgumentError],
  [status.FAILED_PRECONDITION, LimiterError],
  [status.RESOURCE_EXHAUSTED, LimiterError],
  [status.UNIMPLEMENTED, LimiterError],
]);

/** A connection that breaks can end a call with any of the other codes. */
export function fromStatus(address: string, cause: ServiceError): LimiterError {
  const Kind = KINDS.get(cause.code) ?? UnavailableError;
  return new Kind(`limiterd at ${address}: ${status[cause.code]}: ${cause.details}`, { cause });
}

const loggedAt = new Map<string, number>();

/** Each kind is logged once a second at most, since it can come with every request. */
export function log(consequence: string, error: unknown): void {
  const [now, kind] = [performance.now(), consequence + (error as Error).name];
  if (now - (loggedAt.get(kind) ?? -Infinity) < 1000) return;
  loggedAt.set(kind, now);
  console.error("limiterd: %s: %s", consequence, String(error));
}

export function logFailure(failOpen: boolean, error: LimiterError): void {
  log(`${failOpen ? "allowing" : "refusing"} without a verdict`, error);
}
