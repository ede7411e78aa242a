# As alerts.yml, for the rules that take a day.
rule_files: [../../deploy/alerts.yml]
evaluation_interval: 1h
tests:
  - name: a daily backup may be a little late, and a database needs none of qd's
    interval: 1h
    input_series:
      - {series: 'qd_last_backup_timestamp_seconds{instance="stopped"}', values: 60x28}
      - {series: 'qd_last_backup_timestamp_seconds{instance="daily"}', values: 60x24 90000x3}
      - {series: 'qd_last_backup_timestamp_seconds{instance="never"}', values: 0x28}
      - {series: 'qd_last_backup_timestamp_seconds{instance="postgres"}', values: 0x28}
      - {series: 'qd_disk_free_bytes{instance="never"}', values: 1e12x28}
      - {series: 'qd_disk_free_bytes{instance="daily"}', values: 1e12x28}
    alert_rule_test:
      - {alertname: QdBackupOld, eval_time: 25h}
      - {alertname: QdNeverBackedUp, eval_time: 25h}
      - alertname: QdBackupOld
        eval_time: 27h
        exp_alerts:
          - exp_labels: {severity: warning, instance: stopped}
            exp_annotations: {summary: The latest backup of stopped is over 26 hours old}
      - alertname: QdNeverBackedUp
        eval_time: 27h
        exp_alerts:
          - exp_labels: {severity: warning, instance: never}
            exp_annotations: {summary: never has never been backed up}
