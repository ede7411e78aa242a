# For `promtool test rules`. Each case has a series that must fire, and one that comes close and must not.
rule_files: [../../deploy/alerts.yml]
tests:
  - name: one missed scrape is no outage, and other jobs are not ours
    interval: 1m
    input_series:
      - {series: 'up{job="qd",instance="a"}', values: 1 1 0 0}
      - {series: 'up{job="qd",instance="b"}', values: 1 1 1 0}
      - {series: 'up{job="other",instance="c"}', values: 0 0 0 0}
    alert_rule_test:
      - alertname: QdDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: qd, instance: a}
            exp_annotations: {summary: a does not answer}

  - name: a standby is fine while another leads
    interval: 1m
    input_series:
      - {series: 'qd_leader{job="qd",instance="a"}', values: 1 1 1 0 0}
      - {series: 'qd_leader{job="qd",instance="b"}', values: 0x4}
    alert_rule_test:
      - {alertname: QdNoLeader, eval_time: 2m}
      - alertname: QdNoLeader
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: qd}
            exp_annotations: {summary: Every daemon is a standby}

  - name: a database that stops waiting for its standby fires at once
    interval: 1m
    input_series:
      - {series: 'qd_database_unreplicated{instance="a"}', values: 0 1}
    alert_rule_test:
      - {alertname: QdDatabaseUnreplicated, eval_time: 0m}
      - alertname: QdDatabaseUnreplicated
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: a confirms commits that no standby of PostgreSQL has}

  - name: a full disk fires at once, and outlasts a short respite
    interval: 1m
    input_series:
      - {series: 'qd_disk_full{instance="a"}', values: 0 1 0x10}
    alert_rule_test:
      - {alertname: QdDiskFull, eval_time: 0m}
      - alertname: QdDiskFull
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: a refuses puts for lack of room
              dashboard: https://a/
      - {alertname: QdDiskFull, eval_time: 10m}

  - name: a disk that fills fast or is nearly full fires, and one that fills slowly does not
    interval: 1m
    input_series:
      - {series: 'qd_disk_free_bytes{instance="fast"}', values: 20e9-1e8x60}
      - {series: 'qd_disk_free_bytes{instance="slow"}', values: 20e9-1e7x60}
      - {series: 'qd_disk_free_bytes{instance="low"}', values: 4e8+0x60}
    alert_rule_test:
      - alertname: QdDiskFilling
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, instance: fast}
            exp_annotations:
              summary: fast has under 512 MiB or four hours of room left
              dashboard: https://fast/
          - exp_labels: {severity: warning, instance: low}
            exp_annotations:
              summary: low has under 512 MiB or four hours of room left
              dashboard: https://low/

  - name: an upgrade and its rollback are no crash loop
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="qd",instance="a"}', values: 1 2 3 4}
      - {series: 'process_start_time_seconds{job="qd",instance="b"}', values: 1 2 3 3}
    alert_rule_test:
      - alertname: QdRestarting
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, job: qd, instance: a}
            exp_annotations: {summary: a keeps restarting}

  - name: five slow commits in a thousand are tolerated, and fifty are not
    interval: 1m
    input_series:
      - {series: 'qd_commit_seconds_bucket{instance="a",le="0.25"}', values: 0+950x20}
      - {series: 'qd_commit_seconds_bucket{instance="a",le="0.5"}', values: 0+1000x20}
      - {series: 'qd_commit_seconds_bucket{instance="a",le="+Inf"}', values: 0+1000x20}
      - {series: 'qd_commit_seconds_bucket{instance="b",le="0.25"}', values: 0+995x20}
      - {series: 'qd_commit_seconds_bucket{instance="b",le="0.5"}', values: 0+1000x20}
      - {series: 'qd_commit_seconds_bucket{instance="b",le="+Inf"}', values: 0+1000x20}
    alert_rule_test:
      - alertname: QdSlowCommits
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: Over 1% of commits on a take more than 250 ms}

  - name: each transport is held against its own limit
    interval: 1m
    input_series:
      - {series: 'qd_connections{instance="a",transport="tcp"}', values: 900x5}
      - {series: 'qd_connections{instance="a",transport="http"}', values: 900x5}
      - {series: 'qd_connection_limit{instance="a",transport="tcp"}', values: 10000x5}
      - {series: 'qd_connection_limit{instance="a",transport="http"}', values: 1000x5}
    alert_rule_test:
      - alertname: QdConnectionsNearLimit
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, transport: http}
            exp_annotations:
              summary: a has over 80% of its http connections
              dashboard: https://a/#page=clients

  - name: a paused queue may fall behind
    interval: 1m
    input_series:
      - {series: 'qd_oldest_ready_seconds{instance="a",queue="mail"}', values: 0+60x25}
      - {series: 'qd_oldest_ready_seconds{instance="a",queue="held"}', values: 0+60x25}
      - {series: 'qd_queue_paused{instance="a",queue="mail"}', values: 0x25}
      - {series: 'qd_queue_paused{instance="a",queue="held"}', values: 1x25}
    alert_rule_test:
      - {alertname: QdQueueBehind, eval_time: 15m}
      - alertname: QdQueueBehind
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, queue: mail}
            exp_annotations:
              summary: A message in mail has waited over 15 minutes
              dashboard: https://a/#queue=mail

  - name: a paused or held tenant may fall behind, but hides no lack of consumers
    interval: 1m
    input_series:
      - {series: 'qd_oldest_ready_seconds{instance="a",queue="served"}', values: 0+60x25}
      - {series: 'qd_tenants_paused{instance="a",queue="served"}', values: 1x25}
      - {series: 'qd_waiting_consumers{instance="a",queue="served"}', values: 2x25}
      - {series: 'qd_oldest_ready_seconds{instance="a",queue="held"}', values: 0+60x25}
      - {series: 'qd_tenants_on_hold{instance="a",queue="held"}', values: 1x25}
      - {series: 'qd_waiting_consumers{instance="a",queue="held"}', values: 2x25}
      - {series: 'qd_oldest_ready_seconds{instance="a",queue="deserted"}', values: 0+60x25}
      - {series: 'qd_tenants_paused{instance="a",queue="deserted"}', values: 1x25}
      - {series: 'qd_waiting_consumers{instance="a",queue="deserted"}', values: 0x25}
      - {series: 'qd_oldest_ready_seconds{instance="a",queue="limited"}', values: 0+60x25}
      - {series: 'qd_tenants_paused{instance="a",queue="limited"}', values: 0x25}
      - {series: 'qd_waiting_consumers{instance="a",queue="limited"}', values: 2x25}
    alert_rule_test:
      - alertname: QdQueueBehind
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, queue: deserted}
            exp_annotations:
              summary: A message in deserted has waited over 15 minutes
              dashboard: https://a/#queue=deserted
          - exp_labels: {severity: warning, instance: a, queue: limited}
            exp_annotations:
              summary: A message in limited has waited over 15 minutes
              dashboard: https://a/#queue=limited

  - name: dead letters fire until they are dealt with
    interval: 1m
    input_series:
      - {series: 'qd_messages{instance="a",queue="mail",state="dead"}', values: 1x5 0}
      - {series: 'qd_messages{instance="a",queue="mail",state="ready"}', values: 9x6}
    alert_rule_test:
      - alertname: QdDeadLetters
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, queue: mail, state: dead}
            exp_annotations:
              summary: mail has dead letters
              dashboard: https://a/#queue=mail&state=dead
      - {alertname: QdDeadLetters, eval_time: 6m}

  - name: a failed flow fires until it is resumed, and others never do
    interval: 1m
    input_series:
      - {series: 'qd_flows{instance="a",status="failed"}', values: 1x5 0}
      - {series: 'qd_flows{instance="a",status="running"}', values: 9x6}
      - {series: 'qd_flows{instance="a",status="ended"}', values: 9x6}
    alert_rule_test:
      - {alertname: QdFlowFailed, eval_time: 4m}
      - alertname: QdFlowFailed
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, status: failed}
            exp_annotations:
              summary: A flow on a has stopped at a dead member
              dashboard: https://a/#page=flows&status=failed
      - {alertname: QdFlowFailed, eval_time: 6m}

  - name: a schedule is late until it fires, and a moment's delay is none
    interval: 1m
    input_series:
      - {series: 'qd_schedule_late_seconds{instance="a",queue="full"}', values: 0+60x5 0}
      - {series: 'qd_schedule_late_seconds{instance="a",queue="busy"}', values: 0.2x6}
    alert_rule_test:
      - {alertname: QdScheduleLate, eval_time: 2m}
      - alertname: QdScheduleLate
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, queue: full}
            exp_annotations:
              summary: A schedule of full is over a minute late
              dashboard: https://a/#page=schedules&queue=full
      - {alertname: QdScheduleLate, eval_time: 6m}

  - name: one skipped message fires for a while, and those of long ago do not
    interval: 1m
    input_series:
      - {series: 'qd_publish_skipped_total{instance="a",queue="audit"}', values: 0x4 1x20}
      - {series: 'qd_publish_skipped_total{instance="a",queue="recovered"}', values: 500x25}
    alert_rule_test:
      - {alertname: QdPublishSkipped, eval_time: 4m}
      - alertname: QdPublishSkipped
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, queue: audit}
            exp_annotations:
              summary: "audit was full, and went without published messages"
              dashboard: https://a/#queue=audit
      - {alertname: QdPublishSkipped, eval_time: 21m}

  - name: a large share of failed attempts fires, and a small share or a handful does not
    interval: 1m
    input_series:
      - {series: 'qd_nacked_total{instance="a",queue="mail & more"}', values: 0+30x20}
      - {series: 'qd_done_total{instance="a",queue="mail & more"}', values: 0+100x20}
      - {series: 'qd_nacked_total{instance="a",queue="busy"}', values: 0+20x20}
      - {series: 'qd_done_total{instance="a",queue="busy"}', values: 0+100x20}
      - {series: 'qd_nacked_total{instance="a",queue="quiet"}', values: 0x9 5x10}
      - {series: 'qd_done_total{instance="a",queue="quiet"}', values: 0x20}
    alert_rule_test:
      - alertname: QdJobsFailing
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, queue: mail & more}
            exp_annotations:
              summary: Over a fifth of the attempts in mail & more fail
              dashboard: https://a/#queue=mail+%26+more

  - name: leases that keep running out fire, and the death of one worker does not
    interval: 1m
    input_series:
      - {series: 'qd_lease_expired_total{instance="a",queue="slow"}', values: 0+1x30}
      - {series: 'qd_lease_expired_total{instance="a",queue="crashed"}', values: 0 500x29}
    alert_rule_test:
      - {alertname: QdLeasesRunningOut, eval_time: 9m}
      - alertname: QdLeasesRunningOut
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, queue: slow}
            exp_annotations:
              summary: Leases in slow keep running out, so its jobs may run twice
              dashboard: https://a/#queue=slow

  - name: long waits of five messages in a hundred are tolerated, and of twenty are not
    interval: 1m
    input_series:
      - {series: 'qd_wait_seconds_bucket{instance="a",le="300.0"}', values: 0+80x20}
      - {series: 'qd_wait_seconds_bucket{instance="a",le="900.0"}', values: 0+100x20}
      - {series: 'qd_wait_seconds_bucket{instance="a",le="+Inf"}', values: 0+100x20}
      - {series: 'qd_wait_seconds_bucket{instance="b",le="300.0"}', values: 0+95x20}
      - {series: 'qd_wait_seconds_bucket{instance="b",le="900.0"}', values: 0+100x20}
      - {series: 'qd_wait_seconds_bucket{instance="b",le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - alertname: QdLongWaits
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: Over 10% of messages on a wait more than 5 minutes for a consumer
              dashboard: https://a/

  - name: lasting refusals fire, but not a burst, nor those of normal work
    interval: 1m
    input_series:
      - {series: 'qd_refusals_total{instance="a",code="queue_full"}', values: 0+1x15}
      - {series: 'qd_refusals_total{instance="a",code="busy"}', values: 0 900x14}
      - {series: 'qd_refusals_total{instance="a",code="not_found"}', values: 0+50x15}
    alert_rule_test:
      - {alertname: QdRefusingRequests, eval_time: 4m}
      - alertname: QdRefusingRequests
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, code: queue_full}
            exp_annotations:
              summary: a keeps refusing requests with queue_full
              dashboard: https://a/
