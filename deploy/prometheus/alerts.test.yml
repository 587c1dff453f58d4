# For `promtool test rules`. Each case checks everything that fires: nothing before the fault has
# lasted, then the one alert, and nothing once the fault is over. A series has a value each minute.
rule_files:
  - alerts.yml

tests:
  - name: a healthy daemon, and a short burst of trouble
    interval: 1m
    input_series:
      - &up { series: 'up{job="limiterd", instance="a"}', values: 1x40 }
      - { series: 'up{job="other", instance="b"}', values: 0x40 }
      - { series: limiterd_store_up, values: 1x10 0 1x28 }
      - { series: limiterd_degraded_decisions_total, values: 0x10 500x29 }
    promql_expr_test:
      - { expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 11m, exp_samples: [] }
      - { expr: *firing, eval_time: 15m, exp_samples: [] }
      - { expr: *firing, eval_time: 21m, exp_samples: [] }

  - name: a daemon is down
    interval: 1m
    input_series:
      - *up
      - { series: 'up{job="limiterd", instance="b"}', values: 1x4 0x9 1x25 }
    promql_expr_test:
      - { expr: *firing, eval_time: 6m, exp_samples: [] }
      - { expr: *firing, eval_time: 7m, exp_samples: [{ labels: '{alertname="LimiterdDown"}', value: 1 }] }
      - { expr: *firing, eval_time: 15m, exp_samples: [] }

  - name: no daemon is scraped
    interval: 1m
    input_series:
      - { series: 'up{job="limiterd", instance="a"}', values: 1x4 stale _x9 1x25 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - { expr: *firing, eval_time: 10m, exp_samples: [{ labels: '{alertname="LimiterdAbsent"}', value: 1 }] }
      - { expr: *firing, eval_time: 16m, exp_samples: [] }

  - name: memory fills
    interval: 1m
    input_series:
      - *up
      - { series: 'limiterd_memory_bytes', values: 80x4 81x9 80x25 }
      - { series: 'limiterd_memory_limit_bytes', values: 100x40 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - { expr: *firing, eval_time: 10m, exp_samples: [{ labels: '{alertname="LimiterdMemoryNearlyFull"}', value: 1 }] }
      - { expr: *firing, eval_time: 15m, exp_samples: [] }

  - name: a file is bad
    interval: 1m
    input_series:
      - *up
      - { series: 'limiterd_reload_failing', values: 0x4 1x9 0x25 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - { expr: *firing, eval_time: 10m, exp_samples: [{ labels: '{alertname="LimiterdReloadFailing"}', value: 1 }] }
      - { expr: *firing, eval_time: 15m, exp_samples: [] }

  - name: the store is down
    interval: 1m
    input_series:
      - *up
      - { series: 'limiterd_store_up', values: 1x4 0x9 1x25 }
    promql_expr_test:
      - { expr: *firing, eval_time: 5m, exp_samples: [] }
      - { expr: *firing, eval_time: 6m, exp_samples: [{ labels: '{alertname="LimiterdStoreDown"}', value: 1 }] }
      - { expr: *firing, eval_time: 15m, exp_samples: [] }

  - name: a daemon is too old
    interval: 1m
    input_series:
      - *up
      - { series: 'limiterd_store_unknown_records', values: 0x4 1x9 0x25 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - { expr: *firing, eval_time: 10m, exp_samples: [{ labels: '{alertname="LimiterdStoreHasUnknownRecords"}', value: 1 }] }
      - { expr: *firing, eval_time: 15m, exp_samples: [] }

  - name: saving falls behind
    interval: 1m
    input_series:
      - *up
      - { series: 'limiterd_snapshot_age_seconds', values: 30x4 31x9 30x25 }
    promql_expr_test:
      - { expr: *firing, eval_time: 6m, exp_samples: [] }
      - { expr: *firing, eval_time: 7m, exp_samples: [{ labels: '{alertname="LimiterdStateBehind"}', value: 1 }] }
      - { expr: *firing, eval_time: 15m, exp_samples: [] }

  - name: degraded decisions, for 15 minutes
    interval: 1m
    input_series:
      - *up
      - { series: 'limiterd_degraded_decisions_total', values: 0x4 1+1x14 15x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 14m, exp_samples: [] }
      - { expr: *firing, eval_time: 15m, exp_samples: [{ labels: '{alertname="LimiterdDegraded"}', value: 1 }] }
      - { expr: *firing, eval_time: 26m, exp_samples: [] }

  - name: request ids refused, for 15 minutes
    interval: 1m
    input_series:
      - *up
      - { series: 'limiterd_request_ids_refused_total', values: 0x4 1+1x14 15x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 14m, exp_samples: [] }
      - { expr: *firing, eval_time: 15m, exp_samples: [{ labels: '{alertname="LimiterdRequestIdsRefused"}', value: 1 }] }
      - { expr: *firing, eval_time: 26m, exp_samples: [] }

  - name: refused connections, for 15 minutes
    interval: 1m
    input_series:
      - *up
      - { series: 'limiterd_refused_connections_total', values: 0x4 1+1x14 15x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 14m, exp_samples: [] }
      - { expr: *firing, eval_time: 15m, exp_samples: [{ labels: '{alertname="LimiterdRefusingConnections"}', value: 1 }] }
      - { expr: *firing, eval_time: 26m, exp_samples: [] }

  - name: store overloads, for 15 minutes
    interval: 1m
    input_series:
      - *up
      - { series: 'limiterd_store_overloads_total', values: 0x4 1+1x14 15x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 14m, exp_samples: [] }
      - { expr: *firing, eval_time: 15m, exp_samples: [{ labels: '{alertname="LimiterdStoreOverloaded"}', value: 1 }] }
      - { expr: *firing, eval_time: 26m, exp_samples: [] }

  - name: usage is unsent, for 10 minutes
    interval: 1m
    input_series:
      - *up
      - { series: 'limiterd_store_unsent_keys', values: 0x4 7x9 0x25 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - { expr: *firing, eval_time: 10m, exp_samples: [{ labels: '{alertname="LimiterdUsageUnsent"}', value: 1 }] }
      - { expr: *firing, eval_time: 15m, exp_samples: [] }

  - name: store unreadable values, once
    interval: 1m
    input_series:
      - *up
      - { series: 'limiterd_store_unreadable_values_total', values: 0x4 1x35 }
    promql_expr_test:
      - { expr: *firing, eval_time: 4m, exp_samples: [] }
      - { expr: *firing, eval_time: 5m, exp_samples: [{ labels: '{alertname="LimiterdStoreHasUnreadableValues"}', value: 1 }] }
      - { expr: *firing, eval_time: 11m, exp_samples: [] }

  - name: state write failures, once
    interval: 1m
    input_series:
      - *up
      - { series: 'limiterd_state_write_failures_total', values: 0x4 1x35 }
    promql_expr_test:
      - { expr: *firing, eval_time: 4m, exp_samples: [] }
      - { expr: *firing, eval_time: 5m, exp_samples: [{ labels: '{alertname="LimiterdStateWritesFailing"}', value: 1 }] }
      - { expr: *firing, eval_time: 11m, exp_samples: [] }

  - name: state repairs, once
    interval: 1m
    input_series:
      - *up
      - { series: 'limiterd_state_repairs_total', values: 0x4 1x35 }
    promql_expr_test:
      - { expr: *firing, eval_time: 4m, exp_samples: [] }
      - { expr: *firing, eval_time: 5m, exp_samples: [{ labels: '{alertname="LimiterdStateRepaired"}', value: 1 }] }
      - { expr: *firing, eval_time: 11m, exp_samples: [] }

  - name: a damaged file, until it is removed
    interval: 1m
    input_series:
      - *up
      - { series: 'limiterd_state_damaged_files', values: 0x4 1x9 0x25 }
    promql_expr_test:
      - { expr: *firing, eval_time: 4m, exp_samples: [] }
      - { expr: *firing, eval_time: 5m, exp_samples: [{ labels: '{alertname="LimiterdStateDamaged"}', value: 1 }] }
      - { expr: *firing, eval_time: 15m, exp_samples: [] }

  - name: refused tokens, for 15 minutes
    interval: 1m
    input_series:
      - *up
      - { series: 'limiterd_auth_failures_total{reason="no_token", instance="a"}', values: 0x4 1+1x14 15x20 }
      - { series: 'limiterd_auth_failures_total{reason="no_token", instance="b"}', values: 0x4 1+1x14 15x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 14m, exp_samples: [] }
      - { expr: *firing, eval_time: 15m, exp_samples: [{ labels: '{alertname="LimiterdRefusingTokens"}', value: 1 }] }
      - { expr: *firing, eval_time: 26m, exp_samples: [] }

  - name: an unknown policy, for 15 minutes
    interval: 1m
    input_series:
      - *up
      - { series: 'limiterd_refused_requests_total{reason="unknown_policy", instance="a"}', values: 0x4 1+1x14 15x20 }
      - { series: 'limiterd_refused_requests_total{reason="unknown_policy", instance="b"}', values: 0x4 1+1x14 15x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 14m, exp_samples: [] }
      - { expr: *firing, eval_time: 15m, exp_samples: [{ labels: '{alertname="LimiterdUnknownPolicy"}', value: 1 }] }
      - { expr: *firing, eval_time: 26m, exp_samples: [] }

  - name: invalid requests, for 15 minutes
    interval: 1m
    input_series:
      - *up
      - { series: 'limiterd_refused_requests_total{reason="invalid", instance="a"}', values: 0x4 1+1x14 15x20 }
      - { series: 'limiterd_refused_requests_total{reason="invalid", instance="b"}', values: 0x4 1+1x14 15x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 14m, exp_samples: [] }
      - { expr: *firing, eval_time: 15m, exp_samples: [{ labels: '{alertname="LimiterdRefusingRequests"}', value: 1 }] }
      - { expr: *firing, eval_time: 26m, exp_samples: [] }

  - name: unknown tier requests, for 15 minutes
    interval: 1m
    input_series:
      - *up
      - { series: 'limiterd_unknown_tier_requests_total{instance="a"}', values: 0x4 1+1x14 15x20 }
      - { series: 'limiterd_unknown_tier_requests_total{instance="b"}', values: 0x4 1+1x14 15x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 14m, exp_samples: [] }
      - { expr: *firing, eval_time: 15m, exp_samples: [{ labels: '{alertname="LimiterdUnknownTier"}', value: 1 }] }
      - { expr: *firing, eval_time: 26m, exp_samples: [] }

  - name: unknown check requests, once
    interval: 1m
    input_series:
      - *up
      - { series: 'limiterd_unknown_check_requests_total{instance="a"}', values: 0x4 1x35 }
      - { series: 'limiterd_unknown_check_requests_total{instance="b"}', values: 0x4 1x35 }
    promql_expr_test:
      - { expr: *firing, eval_time: 4m, exp_samples: [] }
      - { expr: *firing, eval_time: 5m, exp_samples: [{ labels: '{alertname="LimiterdUnknownCheck"}', value: 1 }] }
      - { expr: *firing, eval_time: 11m, exp_samples: [] }

  - name: check refusals, for 15 minutes
    interval: 1m
    input_series:
      - *up
      - { series: 'limiterd_check_refusals_total{instance="a"}', values: 0x4 1+1x14 15x20 }
      - { series: 'limiterd_check_refusals_total{instance="b"}', values: 0x4 1+1x14 15x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 14m, exp_samples: [] }
      - { expr: *firing, eval_time: 15m, exp_samples: [{ labels: '{alertname="LimiterdCheckRefusing"}', value: 1 }] }
      - { expr: *firing, eval_time: 26m, exp_samples: [] }

  - name: envoy unknown domain requests, for 15 minutes
    interval: 1m
    input_series:
      - *up
      - { series: 'limiterd_envoy_unknown_domain_requests_total{instance="a"}', values: 0x4 1+1x14 15x20 }
      - { series: 'limiterd_envoy_unknown_domain_requests_total{instance="b"}', values: 0x4 1+1x14 15x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 14m, exp_samples: [] }
      - { expr: *firing, eval_time: 15m, exp_samples: [{ labels: '{alertname="LimiterdUnknownEnvoyDomain"}', value: 1 }] }
      - { expr: *firing, eval_time: 26m, exp_samples: [] }
