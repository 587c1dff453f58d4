import type { FastifyReply, FastifyRequest } from "fastify";
import { limiter, type RateLimitOptions } from "./web.js";

/** A hook for Fastify's `onRequest`, or a later one. It answers 429 if the request is denied. */
export function rateLimit(
  options: RateLimitOptions<FastifyRequest> = {},
): (request: FastifyRequest, reply: FastifyReply) => Promise<unknown> {
  const decide = limiter(options);
  return async (request, reply) => {
    const { refusal, headers } = await decide(request, reply.raw);
    reply.headers(headers);
    if (refusal) return reply.code(refusal).send();
  };
}
