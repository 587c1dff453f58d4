# Alerts for limiterd. docs/alerts.md says what to do when each one fires.
#
# They expect the scrape job to be named limiterd. An alert on a counter's rate with `for: 10m`
# ignores a burst of a few minutes; one with no `for` fires on a single event.
groups:
  - name: limiterd-daemon
    rules:
      - alert: LimiterdDown
        expr: up{job="limiterd"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} does not answer Prometheus"
          runbook: docs/alerts.md#limiterddown
      - alert: LimiterdAbsent
        expr: absent(up{job="limiterd"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Prometheus knows of no limiterd"
          runbook: docs/alerts.md#limiterdabsent
      - alert: LimiterdDegraded
        expr: rate(limiterd_degraded_decisions_total[5m]) > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "The policy {{ $labels.policy }} is not being kept as configured on {{ $labels.instance }}"
          runbook: docs/alerts.md#limiterddegraded
      - alert: LimiterdMemoryNearlyFull
        expr: limiterd_memory_bytes / limiterd_memory_limit_bytes > 0.8
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of --max-memory"
          runbook: docs/alerts.md#limiterdmemorynearlyfull
      - alert: LimiterdRequestIdsRefused
        expr: rate(limiterd_request_ids_refused_total[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has no room for request ids, and refuses their calls"
          runbook: docs/alerts.md#limiterdrequestidsrefused
      - alert: LimiterdReloadFailing
        expr: limiterd_reload_failing == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot load its {{ $labels.file }} file"
          runbook: docs/alerts.md#limiterdreloadfailing
      - alert: LimiterdRefusingConnections
        expr: rate(limiterd_refused_connections_total[5m]) > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} closes new connections at once: {{ $labels.reason }}"
          runbook: docs/alerts.md#limiterdrefusingconnections

  - name: limiterd-store
    rules:
      - alert: LimiterdStoreDown
        expr: limiterd_store_up == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot write to its store"
          runbook: docs/alerts.md#limiterdstoredown
      - alert: LimiterdUsageUnsent
        expr: limiterd_store_unsent_keys > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} holds usage that its store does not have"
          runbook: docs/alerts.md#limiterdusageunsent
      - alert: LimiterdStoreOverloaded
        expr: rate(limiterd_store_overloads_total[5m]) > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} gets more calls than its store can take"
          runbook: docs/alerts.md#limiterdstoreoverloaded
      - alert: LimiterdStoreHasUnknownRecords
        expr: limiterd_store_unknown_records > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot read its fleet's policies"
          runbook: docs/alerts.md#limiterdstorehasunknownrecords
      - alert: LimiterdStoreHasUnreadableValues
        expr: rate(limiterd_store_unreadable_values_total[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot read the usage of some key"
          runbook: docs/alerts.md#limiterdstorehasunreadablevalues

  - name: limiterd-state-folder
    rules:
      - alert: LimiterdStateBehind
        expr: limiterd_snapshot_age_seconds > 30
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "A crash of {{ $labels.instance }} would lose {{ $value | humanizeDuration }} of usage"
          runbook: docs/alerts.md#limiterdstatebehind
      - alert: LimiterdStateWritesFailing
        expr: rate(limiterd_state_write_failures_total[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot write to its state folder"
          runbook: docs/alerts.md#limiterdstatewritesfailing
      - alert: LimiterdStateRepaired
        expr: rate(limiterd_state_repairs_total[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "Something deleted or replaced files in the state folder of {{ $labels.instance }}"
          runbook: docs/alerts.md#limiterdstaterepaired
      - alert: LimiterdStateDamaged
        expr: limiterd_state_damaged_files > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} found a damaged file in its state folder, and may have lost some usage"
          runbook: docs/alerts.md#limiterdstatedamaged

  # These are about the callers, so each is one alert for the whole fleet.
  - name: limiterd-callers
    rules:
      - alert: LimiterdRefusingTokens
        expr: sum by (job, reason) (rate(limiterd_auth_failures_total[5m])) > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "Some caller is refused for its token, and may not be limited at all: {{ $labels.reason }}"
          runbook: docs/alerts.md#limiterdrefusingtokens
      - alert: LimiterdUnknownPolicy
        expr: sum by (job) (rate(limiterd_refused_requests_total{reason="unknown_policy"}[5m])) > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "Some caller names a policy that does not exist, and may not be limited at all"
          runbook: docs/alerts.md#limiterdunknownpolicy
      - alert: LimiterdRefusingRequests
        expr: sum by (job) (rate(limiterd_refused_requests_total{reason="invalid"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Some caller sends invalid requests, and gets no verdicts"
          runbook: docs/alerts.md#limiterdrefusingrequests
      - alert: LimiterdUnknownTier
        expr: sum by (job, policy) (rate(limiterd_unknown_tier_requests_total[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Some caller names a tier that the policy {{ $labels.policy }} does not have"
          runbook: docs/alerts.md#limiterdunknowntier
      - alert: LimiterdUnknownCheck
        expr: sum by (job) (rate(limiterd_unknown_check_requests_total[5m])) > 0
        labels:
          severity: critical
        annotations:
          summary: "A proxy asks for a check that does not exist, so its site is down"
          runbook: docs/alerts.md#limiterdunknowncheck
      - alert: LimiterdCheckRefusing
        expr: sum by (job, check, reason) (rate(limiterd_check_refusals_total[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The check {{ $labels.check }} denies requests that it cannot decide: {{ $labels.reason }}"
          runbook: docs/alerts.md#limiterdcheckrefusing
      - alert: LimiterdUnknownEnvoyDomain
        expr: sum by (job) (rate(limiterd_envoy_unknown_domain_requests_total[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Envoy asks about a domain that has no rules, so nothing there is limited"
          runbook: docs/alerts.md#limiterdunknownenvoydomain
