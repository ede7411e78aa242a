# docs/operations.md says what to do about each. A `dashboard` link leads to the cure, at the address that is
# scraped: change it if people reach qd by another.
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
          dashboard: "https://{{ $labels.instance }}/"

      - alert: QdDiskFilling
        expr: predict_linear(qd_disk_free_bytes[1h], 4 * 3600) < 0 or qd_disk_free_bytes < 512 * 2^20
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has under 512 MiB or four hours of room left"
          dashboard: "https://{{ $labels.instance }}/"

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
          dashboard: "https://{{ $labels.instance }}/#page=clients"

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
          dashboard: "https://{{ $labels.instance }}/#queue={{ $labels.queue | urlquery }}"

      - alert: QdDeadLetters
        expr: qd_messages{state="dead"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} has dead letters"
          dashboard: "https://{{ $labels.instance }}/#queue={{ $labels.queue | urlquery }}&state=dead"

      - alert: QdFlowFailed
        expr: qd_flows{status="failed"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A flow on {{ $labels.instance }} has stopped at a dead member"
          dashboard: "https://{{ $labels.instance }}/#page=flows&status=failed"

      - alert: QdScheduleLate
        expr: qd_schedule_late_seconds > 60
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A schedule of {{ $labels.queue }} is over a minute late"
          dashboard: >-
            https://{{ $labels.instance }}/#page=schedules&queue={{ $labels.queue | urlquery }}

      - alert: QdPublishSkipped
        expr: increase(qd_publish_skipped_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} was full, and went without published messages"
          dashboard: "https://{{ $labels.instance }}/#queue={{ $labels.queue | urlquery }}"

      - alert: QdJobsFailing
        expr: >-
          increase(qd_nacked_total[10m]) >= 10
          and increase(qd_nacked_total[10m]) > increase(qd_done_total[10m]) / 4
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over a fifth of the attempts in {{ $labels.queue }} fail"
          dashboard: "https://{{ $labels.instance }}/#queue={{ $labels.queue | urlquery }}"

      # One worker that dies loses all its leases at once, which is over before this fires.
      - alert: QdLeasesRunningOut
        expr: increase(qd_lease_expired_total[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Leases in {{ $labels.queue }} keep running out, so its jobs may run twice"
          dashboard: "https://{{ $labels.instance }}/#queue={{ $labels.queue | urlquery }}"

      - alert: QdLongWaits
        expr: histogram_quantile(0.9, rate(qd_wait_seconds_bucket[10m])) > 300
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over 10% of messages on {{ $labels.instance }} wait more than 5 minutes for a consumer"
          dashboard: "https://{{ $labels.instance }}/"

      # The other codes have an alert of their own, or are part of normal work.
      - alert: QdRefusingRequests
        expr: increase(qd_refusals_total{code=~"queue_full|busy|too_large|unauthorized|forbidden"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing requests with {{ $labels.code }}"
          dashboard: "https://{{ $labels.instance }}/"

      # These two expect a daily backup.
      - alert: QdBackupOld
        expr: time() - (qd_last_backup_timestamp_seconds > 0) > 26 * 3600
        labels: {severity: warning}
        annotations:
          summary: "The latest backup of {{ $labels.instance }} is over 26 hours old"

      # Only a log in files has free bytes. One in PostgreSQL may be backed up with its database.
      - alert: QdNeverBackedUp
        expr: qd_last_backup_timestamp_seconds == 0 and qd_disk_free_bytes
        for: 26h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has never been backed up"
