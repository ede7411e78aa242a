# docs/operations.md says what to do about each.
groups:
  - name: qd
    rules:
      # A scrape waits for the commit under way, so this also fires when the disk hangs.
      - alert: QdDown
        expr: up{job="qd"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: QdNoLeader
        expr: max without (instance) (qd_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Every daemon is a standby

      # Remove this rule if the database replicates its storage instead, as some hosted services do.
      - alert: QdDatabaseUnreplicated
        expr: qd_database_unreplicated == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} confirms commits that no standby of PostgreSQL has"

      - alert: QdDiskFull
        expr: qd_disk_full == 1
        labels: {severity: critical}
        # Puts resume whenever a segment is freed, and the alert should not flap with them.
        keep_firing_for: 5m
        annotations:
          summary: "{{ $labels.instance }} refuses puts for lack of room"

      - alert: QdDiskFilling
        expr: predict_linear(qd_disk_free_bytes[1h], 4 * 3600) < 0 or qd_disk_free_bytes < 512 * 2^20
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has under 512 MiB or four hours of room left"

      - alert: QdRestarting
        expr: changes(process_start_time_seconds{job="qd"}[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting"

      - alert: QdSlowCommits
        expr: histogram_quantile(0.99, rate(qd_commit_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of commits on {{ $labels.instance }} take more than 250 ms"

      - alert: QdConnectionsNearLimit
        expr: qd_connections / qd_connection_limit > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has over 80% of its {{ $labels.transport }} connections"

      # A paused or held tenant's messages grow old too. That excuses the queue only while consumers are idle.
      - alert: QdQueueBehind
        expr: >-
          qd_oldest_ready_seconds > 900
          unless qd_queue_paused == 1
          unless ((qd_tenants_paused > 0 or qd_tenants_on_hold > 0) and qd_waiting_consumers > 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A message in {{ $labels.queue }} has waited over 15 minutes"

      - alert: QdDeadLetters
        expr: qd_messages{state="dead"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} has dead letters"

      - alert: QdFlowFailed
        expr: qd_flows{status="failed"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A flow on {{ $labels.instance }} has stopped at a dead member"

      - alert: QdScheduleLate
        expr: qd_schedule_late_seconds > 60
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A schedule of {{ $labels.queue }} is over a minute late"

      - alert: QdPublishSkipped
        expr: increase(qd_publish_skipped_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} was full, and went without published messages"
