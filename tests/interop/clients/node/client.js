// Makes CALLS calls of Allow with grpc-js. An empty AUTHORITY or CA_FILE is left out.
import { readFileSync } from "node:fs";
import { promisify } from "node:util";

import grpc from "@grpc/grpc-js";

const [calls, target, authority, caFile] = process.argv.slice(2);
const credentials = caFile
  ? grpc.credentials.createSsl(readFileSync(caFile))
  : grpc.credentials.createInsecure();
const client = new grpc.Client(target, credentials, {
  ...(authority && { "grpc.default_authority": authority }),
  ...(caFile && { "grpc.ssl_target_name_override": "localhost" }),
});

/** @type {(bytes: Buffer) => Buffer} */
const asIs = (bytes) => bytes;
const allow = promisify(
  client.makeUnaryRequest.bind(client, "/limiter.v1.Limiter/Allow", asIs, asIs),
);
for (let call = 0; call < Number(calls); call++) {
  await allow(Buffer.from("\x0a\x03key"), { deadline: Date.now() + 30_000 });
}
client.close();
