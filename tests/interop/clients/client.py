"""Makes CALLS calls of Allow with grpcio. An empty AUTHORITY or CA_FILE is left out."""

import sys
from pathlib import Path

import grpc

calls, target, authority, ca_file = sys.argv[1:]
options = [("grpc.default_authority", authority)] if authority else []
if ca_file:
    credentials = grpc.ssl_channel_credentials(Path(ca_file).read_bytes())
    options.append(("grpc.ssl_target_name_override", "localhost"))
    channel = grpc.secure_channel(target, credentials, options)
else:
    channel = grpc.insecure_channel(target, options)
allow: "grpc.UnaryUnaryMultiCallable[bytes, bytes]" = channel.unary_unary(
    "/limiter.v1.Limiter/Allow"
)
for _ in range(int(calls)):
    allow(b"\x0a\x03key", timeout=30)
