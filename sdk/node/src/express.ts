import type { IncomingMessage, ServerResponse } from "node:http";
import { limiter, type RateLimitOptions } from "./web.js";

/** Middleware for Express or `node:http`. It asks before each request, and answers 429 if denied. */
export function rateLimit<Request extends IncomingMessage>(
  options: RateLimitOptions<Request> = {},
): (request: Request, response: ServerResponse, next: (error?: unknown) => void) => void {
  const decide = limiter(options);
  return (request, response, next) => {
    const respond = async () => {
      const { refusal, headers } = await decide(request, response);
      for (const [name, value] of Object.entries(headers)) response.setHeader(name, value);
      if (refusal) response.writeHead(refusal).end();
      return refusal;
    };
    respond().then((refusal) => refusal || next(), next);
  };
}
