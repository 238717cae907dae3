rule_files: [../../packaging/monitoring/alerts.yml]
evaluation_interval: 30s
tests:
  - interval: 30s
    input_series:
      - {series: 'keyweir_rule_refused_total{rule="blobs",owner="media"}', values: 0 0 1+0x30}
      - {series: 'keyweir_rule_refused_total{rule="quiet",owner=""}', values: 7+0x30}
      - {series: 'keyweir_info{job="a",instance="1",policy_hash="x"}', values: 1+0x30}
      - {series: 'keyweir_info{job="a",instance="2",policy_hash="y"}', values: 1+0x30}
      - {series: 'keyweir_info{job="b",instance="3",policy_hash="x"}', values: 1+0x30}
      - {series: 'keyweir_info{job="b",instance="4",policy_hash="x"}', values: 1+0x30}
    alert_rule_test:
      - alertname: KeyweirRefusing
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, rule: blobs, owner: media}
            exp_annotations:
              summary: Rule blobs is refusing commands
              description: Run keyweir top for the keys and senders. keyweir override lifts a limit for a time.
      - {alertname: KeyweirRefusing, eval_time: 10m, exp_alerts: []}
      - {alertname: KeyweirPoliciesDiffer, eval_time: 5m, exp_alerts: []}
      - alertname: KeyweirPoliciesDiffer
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: a}
            exp_annotations:
              summary: The proxies of a hold different policies
              description: Compare policy_hash in keyweir_info with what keyweir check prints.
