import { Client } from "./client.js";
import { log } from "./errors.js";

const LONGEST_BACK_OFF_MS = 3_600_000;

export interface FetchOptions {
  client?: Client;
  policy?: string;
  /** The default is the URL's host. */
  key?: (url: URL) => string;
  priority?: string;
  /** The default is a minute. */
  maxWaitMs?: number;
  fetch?: typeof fetch;
}

/**
 * A `fetch` that waits for a permit before each request, and throws a `RateLimitedError` if none
 * comes in time. After a 429 with Retry-After, every caller with the same key waits that long.
 */
export function limitedFetch(options: FetchOptions = {}): typeof fetch {
  const { client = new Client(), policy, priority, maxWaitMs = 60_000 } = options;
  return async (input, init) => {
    const request = input instanceof Request ? input : undefined;
    const url = new URL(request?.url ?? String(input));
    const [key, signal] = [options.key?.(url) ?? url.hostname, init?.signal ?? request?.signal];
    await using _permit = await client.acquire(key, { policy, priority, maxWaitMs, signal });
    const response = await (options.fetch ?? fetch)(input, init);
    const text = (response.status === 429 && response.headers.get("retry-after")) || "";
    const ms = /^\d+$/.test(text) ? Number(text) * 1000 : Date.parse(text) - Date.now();
    if (ms > 0) {
      await client
        .backOff(key, Math.min(ms, LONGEST_BACK_OFF_MS), { policy })
        .catch((error) => log("not backing off", error));
    }
    return response;
  };
}
