# Example Prometheus alerts, for a job named medledger that scrapes each replica.
groups:
  - name: medledger
    rules:
      - alert: ReplicaDown
        expr: up{job="medledger"} == 0
        for: 2m
        annotations: {summary: "The replica, or its database, does not answer"}
      - alert: LedgerHalted
        expr: max(medledger_halted) == 1
        annotations: {summary: "The database has lost signed entries, and nothing is recorded"}
      - alert: ClockHeld
        expr: medledger_clock_held == 1
        for: 1m
        annotations: {summary: "Appends wait until the clock is confirmed"}
      - alert: LogDamaged
        expr: max(medledger_damaged_tiles) > 0
        annotations: {summary: "Stored bytes do not match their hashes"}
      - alert: AnchorOverdue
        expr: max(medledger_unanchored_seconds / medledger_anchor_promise_seconds) > 0.6
        annotations: {summary: "Entries will soon be late, which auditors must then accept by name"}
      - alert: AuthoritySilent
        expr: max by (authority) (medledger_anchor_age_seconds) > 26 * 3600
        annotations: {summary: "An authority has stamped nothing for over a day"}
      - alert: AppendsSlow
        expr: >-
          histogram_quantile(0.99, sum by (le) (rate(medledger_append_seconds_bucket[5m]))) > 1
        for: 10m
        annotations: {summary: "One append in a hundred takes over a second"}
      - alert: QueueFilling
        expr: medledger_queue_entries / medledger_queue_limit_entries > 0.5
        for: 2m
        annotations: {summary: "Entries arrive faster than they are committed"}
      - alert: RequestsFailing
        expr: sum(rate(medledger_requests_total{status=~"5.."}[2m])) > 0.1
        for: 5m
        annotations: {summary: "Requests have failed for longer than a failover takes"}
      - alert: OpenFindings
        expr: max by (code) (medledger_open_findings) > 0
        for: 1h
        annotations: {summary: "The board has findings to look at"}
      - alert: HostLagging
        expr: max by (host) (medledger_host_lag_seconds) > 1800
        annotations: {summary: "A host has shipped nothing, not even a heartbeat, for half an hour"}
