domain: edge
descriptors:
  # Each user has a budget of their own.
  - key: user
    rate_limit:
      unit: minute
      requests_per_unit: 3
  # This one gets a burst, and then a steady rate.
  - key: user
    value: partner
    rate_limit:
      strategy: token-bucket
      config: { capacity: 100, refillPerSec: 10 }
