// A web service that limits each x-user with the middleware in ratelimit.js.
import { createServer } from "node:http";
import { rateLimit } from "./ratelimit.js";

const limit = rateLimit({
  addresses: (process.env.LIMITERD_ADDR ?? "127.0.0.1:50051").split(","),
  // A real service takes the user from its own authentication.
  // Node reads a header as Latin-1, and keys are UTF-8.
  key: (request) =>
    Buffer.from(String(request.headers["x-user"] || "anonymous"), "latin1").toString(),
  // When no daemon answers, serve everyone. A login page should refuse everyone instead.
  failOpen: process.env.FAIL_CLOSED !== "1",
});

const server = createServer((request, response) =>
  limit(request, response, () => response.end("hello\n")),
);

server.listen(Number(process.env.PORT ?? 8080), "127.0.0.1", () => {
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  console.log(`listening on 127.0.0.1:${port}`);
});
