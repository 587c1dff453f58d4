# For ./generate, which runs this in the Go module.
version: v2
inputs:
  - directory: ../..
plugins:
  - local: [go, tool, protoc-gen-go]
    out: go/gen
    opt: paths=source_relative
  - local: [go, tool, protoc-gen-go-grpc]
    out: go/gen
    opt: paths=source_relative
  - local: ../node/node_modules/.bin/protoc-gen-ts_proto
    out: node/src/gen
    opt:
      - outputServices=grpc-js
      - forceLong=bigint
      - importSuffix=.js
      - esModuleInterop=true
      - outputJsonMethods=false
      - useExactTypes=false
      - annotateFilesWithVersion=false
