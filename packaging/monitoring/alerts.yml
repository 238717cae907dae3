# Alert rules for Prometheus. Those about a rule carry its `owner` as a label, to route by.
groups:
  - name: keyweir
    rules:
      - alert: KeyweirDown
        expr: up{job="keyweir"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "keyweir at {{ $labels.instance }} does not answer"
          description: Look at its log. The rule expects the scrape job to be named keyweir.

      - alert: KeyweirNodeDown
        expr: keyweir_node_up{role="primary"} == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach Redis at {{ $labels.address }}"
          description: Commands for this node fail until it is back or has been failed over.

      - alert: KeyweirNotReady
        expr: keyweir_ready == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "keyweir at {{ $labels.instance }} is not ready"
          description: Its /readyz gives the reason, and its log the details.

      - alert: KeyweirUncertainCommands
        expr: increase(keyweir_uncertain_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Commands sent by {{ $labels.instance }} got no reply from Redis"
          description: They may or may not have run, and were not sent again.

      - alert: KeyweirHotKey
        expr: keyweir_rule_hottest_key_qps > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A key of rule {{ $labels.rule }} gets {{ $value | humanize }} commands a second"
          description: Run keyweir top for the key, its sender and its relief. Reads can be relieved; writes can only be throttled.

      - alert: KeyweirRefusing
        expr: rate(keyweir_rule_refused_total[5m]) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Rule {{ $labels.rule }} is refusing commands"
          description: Run keyweir top for the keys and senders. keyweir override lifts a limit for a time.

      - alert: KeyweirBigKeyFound
        expr: increase(keyweir_bigkeys_found_total[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} has seen a new big key"
          description: Run keyweir top for the key and its sender.

      - alert: KeyweirSlow
        expr: histogram_quantile(0.99, rate(keyweir_command_duration_seconds_bucket[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "p99 latency at {{ $labels.instance }} is {{ $value | humanizeDuration }}"
          description: Run keyweir top to look for a big or hot key, and SLOWLOG GET on Redis.

      - alert: KeyweirClientsTurnedAway
        expr: increase(keyweir_connections_refused_total[5m]) > 0 or increase(keyweir_clients_over_limit_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has refused or closed clients at a limit"
          description: See max-clients, protected-mode and the input and output limits.

      - alert: KeyweirReloadFailed
        expr: keyweir_last_reload_successful == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The policy files of {{ $labels.instance }} are invalid"
          description: The old policy is still in force, but a restart would fail. Run keyweir check.

      - alert: KeyweirPoliciesDiffer
        expr: count by (job) (count by (job, policy_hash) (keyweir_info)) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The proxies of {{ $labels.job }} hold different policies"
          description: Compare policy_hash in keyweir_info with what keyweir check prints.

      - alert: KeyweirJobFailed
        expr: increase(keyweir_jobs_failed_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A background job failed at {{ $labels.instance }}"
          description: Run keyweir jobs for the reason.

      - alert: KeyweirSplitKeyDamaged
        expr: increase(keyweir_split_keys_damaged_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "A split key has lost elements, as found by {{ $labels.instance }}"
          description: Run keyweir orphans for its name, then restore a snapshot or run keyweir repair.
