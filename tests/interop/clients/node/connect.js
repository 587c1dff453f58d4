// Calls the daemon at URL with Connect's own client, in each format and by each version of HTTP.
// SCHEMA is the proto as `buf build` writes it. The daemon's default policy must allow a key four requests.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { createFileRegistry, fromBinary } from "@bufbuild/protobuf";
import { FileDescriptorSetSchema } from "@bufbuild/protobuf/wkt";
import { Code, createClient } from "@connectrpc/connect";
import { createConnectTransport } from "@connectrpc/connect-node";

const [baseUrl, schema] = process.argv.slice(2);
const registry = createFileRegistry(fromBinary(FileDescriptorSetSchema, readFileSync(schema)));
const service = registry.getService("limiter.v1.Limiter");

let left = 4n;
for (const httpVersion of ["1.1", "2"]) {
  for (const useBinaryFormat of [false, true]) {
    const transport = createConnectTransport({
      baseUrl,
      httpVersion,
      useBinaryFormat,
      defaultTimeoutMs: 30_000,
    });
    const client = createClient(service, transport);
    const answer = await client.allow({ key: "ann", withHeaders: true });
    left -= 1n;
    assert.deepEqual(
      [answer.allowed, answer.remaining, answer.headers["x-ratelimit-limit"]],
      [true, left, "4"],
    );
    assert.equal((await client.allow({ key: "ann", cost: 4n })).allowed, false);
    await assert.rejects(client.allow({ key: "ann", policy: "nope" }), {
      code: Code.NotFound,
      message: /nope/,
    });
    await assert.rejects(client.listPolicies({}), { code: Code.Unimplemented });
  }
}
