# Prometheus alert rules. Scrape /metrics on the health address, and fit the
# thresholds to your traffic.
groups:
  - name: sidepost
    rules:
      - alert: SidepostBacklogOld
        expr: sidepost_oldest_unacked_age_seconds > 1800
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.subscription }} has a message that has waited {{ $value | humanizeDuration }}"
          description: Run `sidepost status` for the state and the last error.
      - alert: SidepostBacklogGrowing
        expr: sidepost_backlog_messages > 10000 and deriv(sidepost_backlog_messages[15m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subscription }} is falling behind"
          description: sidepost_limited_by, or `sidepost status`, says what holds it back.
      # The only rule to fire when the broker cannot be pulled: nothing is then
      # delivered, and source pubsub has no backlog metrics.
      - alert: SidepostNotDelivering
        expr: sum without (state) (sidepost_state{state!~"ACTIVE|FAILING|PAUSED|STOPPED"}) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.subscription }} cannot use its broker or its destination"
          description: Run `sidepost status` for the cause and the remedy.
      - alert: SidepostFailing
        expr: sidepost_state{state="FAILING"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Every delivery of {{ $labels.subscription }} fails"
          description: Run `sidepost status` for the reason, and roll back the last deploy if it is to blame. Retries wait meanwhile.
      - alert: SidepostReplicaOnStandby
        expr: sidepost_standby == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has left {{ $labels.subscription }} to the other replicas"
          description: Its application is down or failing. Run `sidepost status` there.
      - alert: SidepostShortOfResources
        expr: avg_over_time(sidepost_limited_by{limit=~"memory|connections"}[15m]) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subscription }} is held back by Sidepost's {{ $labels.limit }}"
          description: Raise SIDEPOST_MAX_MEMORY with the container's limit, or the limit on open files.
      # Refusals that only set the pace are left out.
      - alert: SidepostDeliveriesFailing
        expr: |
          (sum without (class) (rate(sidepost_deliveries_total{class!="ack"}[5m])) - rate(sidepost_excused_failures_total[5m]))
            / sum without (class) (rate(sidepost_deliveries_total[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the deliveries of {{ $labels.subscription }} fail"
          description: The console lists recent failures with their reasons.
      - alert: SidepostDeadLetters
        expr: increase(sidepost_dead_letters_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subscription }} has dead-lettered messages"
          description: Fix the cause, then run `sidepost redrive`.
      - alert: SidepostDeadLetterBlocked
        expr: sidepost_dead_letter_blocked == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.subscription }} cannot publish to its dead-letter topic"
          description: The messages stay in the backlog. Check that the topic exists and that Sidepost may publish to it.
      - alert: SidepostMessagesExpired
        expr: increase(sidepost_expired_messages_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.subscription }} has lost messages to its retention"
          description: Restore delivery or lengthen the retention.
      - alert: SidepostDiskNearLimit
        expr: sidepost_disk_bytes / (sidepost_disk_limit_bytes > 0) > 0.8
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The embedded broker has used {{ $value | humanizePercentage }} of its disk limit
          description: At the limit it refuses publishes. Clear the largest backlog, or grow the volume and SIDEPOST_MAX_DISK_BYTES.
      - alert: SidepostStreamNearLimit
        expr: max by (topic) (sidepost_stream_bytes / (sidepost_stream_limit_bytes > 0)) > 0.8
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The stream of {{ $labels.topic }} has used {{ $value | humanizePercentage }} of its limit
          description: At the limit it refuses publishes. Clear the largest backlog, shorten the topic's retention, or raise SIDEPOST_MAX_DISK_BYTES.
