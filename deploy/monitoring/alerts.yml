# Prometheus rules. docs/runbook.md has a row for each.
groups:
  - name: midas
    rules:
      - alert: MidasDown
        expr: >-
          max by (job) (max_over_time(midas_ready[1d])) unless sum by (job) (midas_ready) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: No server is ready.}
      - alert: MidasRefusingCalls
        expr: >-
          sum by (job) (rate(midas_errors_total{status="RESOURCE_EXHAUSTED"}[2m])) > 0
          or sum by (job) (midas_overloaded) > 0
        for: 3m
        labels: {severity: critical}
        annotations: {summary: New calls are being refused.}
      - alert: MidasStoreFailing
        expr: sum by (job) (rate(midas_store_errors_total[2m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations: {summary: Commands to Redis are failing.}
      - alert: MidasSlowFinals
        expr: >-
          histogram_quantile(0.99, sum by (job, le) (rate(midas_latency_seconds_bucket{stage="final"}[5m]))) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: Over 1% of turns wait more than 100 ms for their result.}
      - alert: MidasSlowEventLoop
        expr: >-
          histogram_quantile(
            0.9, sum by (job, instance, le) (rate(midas_latency_seconds_bucket{stage="event_loop"}[5m]))
          ) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations: {summary: Messages wait more than 50 ms before this server sees them.}
      - alert: MidasStoreLosingSessions
        expr: sum by (job) (rate(midas_store_repairs_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: Redis keeps losing the sessions of live calls.}
      - alert: MidasServerErrors
        expr: sum by (job, status) (rate(midas_errors_total{status=~"INTERNAL|UNKNOWN|DATA_LOSS"}[10m])) > 0
        for: 1m
        labels: {severity: warning}
        annotations: {summary: Calls are ending with an internal error or a damaged session.}
