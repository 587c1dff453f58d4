// The admin API, by the Connect protocol.
/** @import { Calls } from "./messages.js" */

const TIMEOUT_MS = 15_000;

/** The token is here alone, so it goes when the page does. */
export const session = { token: "" };

class CallError extends Error {
  /**
   * @param {string} code Connect's name for it, such as `not_found`
   * @param {string} message
   */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/**
 * @template {keyof Calls} Method
 * @param {Method} method
 * @param {Calls[Method][0]} request
 * @returns {Promise<Calls[Method][1]>}
 */
export async function call(method, request) {
  const headers = new Headers({ "content-type": "application/json" });
  if (session.token) headers.set("authorization", `Bearer ${session.token}`);
  const options = {
    method: "POST",
    headers,
    body: JSON.stringify(request),
    signal: AbortSignal.timeout(TIMEOUT_MS),
  };
  let response, answer;
  try {
    response = await fetch(`limiter.v1.Limiter/${method}`, options);
    answer = await response.json();
  } catch {
    throw new CallError("unavailable", "the daemon did not answer");
  }
  if (response.ok) return answer;
  throw new CallError(answer.code, answer.message);
}

/** @param {unknown} error */
export const codeOf = (error) => (error instanceof CallError ? error.code : "");

/** @param {unknown} error */
export const causeOf = (error) => (error instanceof Error ? error.message : String(error));
