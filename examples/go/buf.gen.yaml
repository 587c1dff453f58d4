# `go generate` writes gen/ by this file. That needs buf; running the example does not.
version: v2
clean: true
inputs:
  - directory: ../..
    # Leave this list out for stubs of every call.
    types: [limiter.v1.Limiter.Allow]
plugins:
  - local: [go, tool, protoc-gen-go]
    out: gen
    opt: paths=source_relative
  - local: [go, tool, protoc-gen-go-grpc]
    out: gen
    opt: paths=source_relative
