# Example rules for Prometheus; see docs/reference/metrics.md. They expect a scrape job named `dispatcher`.
groups:
  - name: dispatcher
    rules:
      - alert: DispatcherHasNoLeader
        expr: absent(dispatcher_healthy == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No dispatcher accepts changes, or none can be scraped. Running jobs go on; read its log.
      - alert: DispatcherIsNotScraped
        expr: up{job="dispatcher"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is down, or refuses the scraper's token."
      - alert: DispatcherAwaitsRecovery
        expr: dispatcher_awaiting_recovery == 1
        labels: {severity: critical}
        annotations:
          summary: An agent has seen what the database has not, so nothing starts. See `dispatcher recover`.
      - alert: DispatcherHasWrongKey
        expr: dispatcher_wrong_key == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot decrypt people's secrets. Give it the leader's key."
      - alert: ClusterIsDisconnected
        expr: dispatcher_cluster_connected == 0 and dispatcher_cluster_cordoned == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agent of {{ $labels.cluster }} is silent, so no job starts there."
      - alert: MachineIsSilent
        expr: dispatcher_cluster_silent_nodes > 0 and dispatcher_cluster_connected == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Some machines of {{ $labels.cluster }} are silent, so no job starts on them. See `dispatcher nodes`."
      - alert: NodeIsQuarantined
        # It looks back, so that it goes on firing while the node is tried again between two quarantines.
        expr: max_over_time(dispatcher_node_quarantined[1h]) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} of {{ $labels.cluster }} fails work that runs well elsewhere. See `dispatcher nodes`."
      - alert: QueueIsStarved
        expr: |
          dispatcher_queue_allocated < dispatcher_queue_deserved / 2
          and ignoring (resource) dispatcher_queue_waiting_jobs > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} has waiting jobs and under half its share of {{ $labels.resource }}."
      - alert: QueueIsEvictedOften
        expr: |
          sum by (queue) (increase(dispatcher_evictions_total[1h]))
          > 10 + sum by (queue) (increase(dispatcher_admissions_total[1h])) / 4
        labels: {severity: warning}
        annotations:
          summary: "Jobs of {{ $labels.queue }} keep losing their room. A longer minRuntime would spare them."
      - alert: QueueFailsOften
        expr: |
          sum by (queue) (increase(dispatcher_endings_total{state="Failed"}[30m]))
          > 10 + sum by (queue) (increase(dispatcher_endings_total{state="Succeeded"}[30m]))
        labels: {severity: warning}
        annotations:
          summary: "Most jobs of {{ $labels.queue }} fail."
      - alert: CommitsAreSlow
        expr: histogram_quantile(0.99, rate(dispatcher_commit_seconds_bucket[10m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Commits take over a second, and every call waits for one. Look at the database's disk.
      - alert: ChannelFails
        expr: |
          dispatcher_channel_waiting_messages > 0
          and ignoring (result) increase(dispatcher_notifications_total{result="failed"}[15m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Messages to {{ $labels.channel }} do not arrive. `dispatcher audit` says why."
