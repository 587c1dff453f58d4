domain: edge
descriptors:
  # Each user has a budget of their own.
  - key: user
    rate_limit:
      unit: minute
      requests_per_unit: 3
  # This one gets a burst and then a steady rate, within a limit for each hour.
  - key: user
    value: partner
    rate_limits:
      - strategy: token-bucket
        config: { capacity: 100, refillPerSec: 10 }
      - unit: hour
        requests_per_unit: 10000
