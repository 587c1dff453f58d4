// A web service that limits each x-user, and serves everyone if limiterd is unreachable.
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

const DEADLINE_MS = 250;
const proto = fileURLToPath(new URL("../../proto/limiter/v1/limiter.proto", import.meta.url));
const definition = protoLoader.loadSync(proto, { longs: Number, defaults: true });
const { Limiter } = grpc.loadPackageDefinition(definition).limiter.v1;
const address = process.env.LIMITERD_ADDR ?? "127.0.0.1:50051";
const limiter = new Limiter(address, grpc.credentials.createInsecure());
const allow = promisify(limiter.allow.bind(limiter));

async function judge(user) {
  try {
    const answer = await allow({ key: user, withHeaders: true }, { deadline: Date.now() + DEADLINE_MS });
    if (answer.delaySec > 0) await sleep(answer.delaySec * 1000);
    return [answer.allowed ? 200 : 429, answer.headers];
  } catch (error) {
    // A key that is too long must not be a way around the limit.
    if (error.code === grpc.status.INVALID_ARGUMENT) return [400, {}];
    // This fails open. For a login page, answer 503 here instead.
    console.warn(`serving without a limit: ${grpc.status[error.code]}`);
    return [200, {}];
  }
}

const server = createServer(async (request, response) => {
  const [status, fields] = await judge(request.headers["x-user"] ?? "anonymous");
  response.writeHead(status, fields).end(status === 200 ? "hello\n" : "");
});
server.listen(Number(process.env.PORT ?? 8080), "127.0.0.1", () => {
  console.log(`listening on 127.0.0.1:${server.address().port}`);
});
