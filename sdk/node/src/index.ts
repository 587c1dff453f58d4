/** The client of limiterd, the rate-limiter daemon. */
export { Client } from "./client.js";
export type { ClientOptions } from "./daemons.js";
export {
  InvalidArgumentError,
  LimiterError,
  NotFoundError,
  RateLimitedError,
  UnauthorizedError,
  UnavailableError,
} from "./errors.js";
export { type FetchOptions, limitedFetch } from "./fetch.js";
export type { Lease } from "./lease.js";
export type * from "./types.js";
export { clientAddress, type Limit, type RateLimitOptions } from "./web.js";
