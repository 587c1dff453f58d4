version: v2
modules:
  - path: proto
lint:
  use: [STANDARD, COMMENTS]
  except:
    # The service is named Limiter.
    - SERVICE_SUFFIX
    # AllowStream carries Allow's messages, and UpdatePolicy answers with the Policy.
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_REQUEST_STANDARD_NAME
    - RPC_RESPONSE_STANDARD_NAME
