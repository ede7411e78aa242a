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
            exp_annotations: {summary: a refuses puts for lack of room}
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
            exp_annotations: {summary: fast has under 512 MiB or four hours of room left}
          - exp_labels: {severity: warning, instance: low}
            exp_annotations: {summary: low has under 512 MiB or four hours of room left}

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
            exp_annotations: {summary: a has over 80% of its http connections}

  - name: a paused queue may fall behind
    interval: 1m
    input_series:
      - {series: 'qd_oldest_ready_seconds{queue="mail"}', values: 0+60x25}
      - {series: 'qd_oldest_ready_seconds{queue="held"}', values: 0+60x25}
      - {series: 'qd_queue_paused{queue="mail"}', values: 0x25}
      - {series: 'qd_queue_paused{queue="held"}', values: 1x25}
    alert_rule_test:
      - {alertname: QdQueueBehind, eval_time: 15m}
      - alertname: QdQueueBehind
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, queue: mail}
            exp_annotations: {summary: A message in mail has waited over 15 minutes}

  - name: a paused or held tenant may fall behind, but hides no lack of consumers
    interval: 1m
    input_series:
      - {series: 'qd_oldest_ready_seconds{queue="served"}', values: 0+60x25}
      - {series: 'qd_tenants_paused{queue="served"}', values: 1x25}
      - {series: 'qd_waiting_consumers{queue="served"}', values: 2x25}
      - {series: 'qd_oldest_ready_seconds{queue="held"}', values: 0+60x25}
      - {series: 'qd_tenants_on_hold{queue="held"}', values: 1x25}
      - {series: 'qd_waiting_consumers{queue="held"}', values: 2x25}
      - {series: 'qd_oldest_ready_seconds{queue="deserted"}', values: 0+60x25}
      - {series: 'qd_tenants_paused{queue="deserted"}', values: 1x25}
      - {series: 'qd_waiting_consumers{queue="deserted"}', values: 0x25}
      - {series: 'qd_oldest_ready_seconds{queue="limited"}', values: 0+60x25}
      - {series: 'qd_tenants_paused{queue="limited"}', values: 0x25}
      - {series: 'qd_waiting_consumers{queue="limited"}', values: 2x25}
    alert_rule_test:
      - alertname: QdQueueBehind
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, queue: deserted}
            exp_annotations: {summary: A message in deserted has waited over 15 minutes}
          - exp_labels: {severity: warning, queue: limited}
            exp_annotations: {summary: A message in limited has waited over 15 minutes}

  - name: dead letters fire until they are dealt with
    interval: 1m
    input_series:
      - {series: 'qd_messages{queue="mail",state="dead"}', values: 1x5 0}
      - {series: 'qd_messages{queue="mail",state="ready"}', values: 9x6}
    alert_rule_test:
      - alertname: QdDeadLetters
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, queue: mail, state: dead}
            exp_annotations: {summary: mail has dead letters}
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
            exp_annotations: {summary: A flow on a has stopped at a dead member}
      - {alertname: QdFlowFailed, eval_time: 6m}

  - name: a schedule is late until it fires, and a moment's delay is none
    interval: 1m
    input_series:
      - {series: 'qd_schedule_late_seconds{queue="full"}', values: 0+60x5 0}
      - {series: 'qd_schedule_late_seconds{queue="busy"}', values: 0.2x6}
    alert_rule_test:
      - {alertname: QdScheduleLate, eval_time: 2m}
      - alertname: QdScheduleLate
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, queue: full}
            exp_annotations: {summary: A schedule of full is over a minute late}
      - {alertname: QdScheduleLate, eval_time: 6m}

  - name: one skipped message fires for a while, and those of long ago do not
    interval: 1m
    input_series:
      - {series: 'qd_publish_skipped_total{queue="audit"}', values: 0x4 1x20}
      - {series: 'qd_publish_skipped_total{queue="recovered"}', values: 500x25}
    alert_rule_test:
      - {alertname: QdPublishSkipped, eval_time: 4m}
      - alertname: QdPublishSkipped
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, queue: audit}
            exp_annotations: {summary: "audit was full, and went without published messages"}
      - {alertname: QdPublishSkipped, eval_time: 21m}
