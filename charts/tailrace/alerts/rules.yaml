# Plain Prometheus rules, so that they also work without the Prometheus operator. Each has an entry in docs/runbook.md.
groups:
  - name: tailrace-apps
    rules:
      - alert: TailraceLagGrowing
        expr: |
          max by (namespace, streamapp) (tailrace_lag_seconds) > 60
          and deriv((sum by (namespace, streamapp) (tailrace_lag_records))[10m:1m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A StreamApp is falling behind its input.
          description: >-
            {{ $labels.namespace }}/{{ $labels.streamapp }} is {{ $value | humanizeDuration }} behind,
            and its lag has grown for 10 minutes.

      - alert: TailraceNoProgress
        expr: |
          sum by (namespace, streamapp) (tailrace_lag_records) > 0
          unless sum by (namespace, streamapp) (rate(tailrace_records_in_total[5m])) > 0
          unless sum by (namespace, streamapp) (tailrace_tasks{role="active", state="restoring"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A StreamApp has input waiting and commits nothing.
          description: >-
            {{ $labels.namespace }}/{{ $labels.streamapp }} has a lag of {{ $value | humanize }},
            is not restoring, and has committed no record for over 5 minutes.

      # A hung worker's lag is unknown, so the rule above misses it. The worker is restarted within a minute of reporting
      # this, and takes five more to report it again, so the window keeps the alert firing in between.
      - alert: TailraceWorkerStuck
        expr: |
          max by (namespace, streamapp, pod) (
            max_over_time(tailrace_problems{reason=~"Stalled|NoProgress", severity="error"}[10m])
          ) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A worker of a StreamApp hangs, or gets nowhere with a task.
          description: >-
            In the last 10 minutes, a worker of {{ $labels.namespace }}/{{ $labels.pod }} has been stuck
            for task.timeout.ms or max.poll.interval.ms.

      - alert: TailraceTaskParked
        expr: sum by (namespace, streamapp) (tailrace_tasks{role="active", state="parked"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A failure has stopped part of a StreamApp.
          description: >-
            {{ $labels.namespace }}/{{ $labels.streamapp }} has {{ $value }} parked task(s),
            whose partitions are not being processed.

      # A wait for a task that works through a backlog, or restores, ends by itself however long it is.
      - alert: TailraceTaskWaiting
        expr: |
          max by (namespace, streamapp, awaited, reason) (
            tailrace_waiting_seconds{reason!~"behind|not_running"}
            or tailrace_waiting_seconds{reason="not_running"}
              unless on (namespace, streamapp) tailrace_tasks{role="active", state="restoring"} > 0
          ) > 60
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: One task of a StreamApp holds up others.
          description: >-
            Tasks of {{ $labels.namespace }}/{{ $labels.streamapp }} have waited {{ $value | humanizeDuration }}
            for task {{ $labels.awaited }} ({{ $labels.reason }}).

      - alert: TailraceOpenTransaction
        expr: max by (namespace, streamapp) (tailrace_problems{reason="OpenTransaction"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A producer's open transaction hides a StreamApp's input.
          description: >-
            {{ $labels.namespace }}/{{ $labels.streamapp }} has been unable to read a partition
            for over task.timeout.ms.

      - alert: TailraceRestorationStuck
        expr: |
          count by (namespace, streamapp) (
            tailrace_restoration_remaining_records > 0 and changes(tailrace_restoration_done_records[5m]) == 0
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A restoration is not moving.
          description: >-
            {{ $value }} restoration(s) in {{ $labels.namespace }}/{{ $labels.streamapp }}
            have read nothing for over 5 minutes.

      - alert: TailraceStandbyMissing
        expr: max by (namespace, streamapp) (tailrace_problems{reason="StandbysMissing"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A StreamApp has fewer standbys than it asks for.
          description: >-
            If a pod of {{ $labels.namespace }}/{{ $labels.streamapp }} is lost now,
            its tasks may have to be restored from their changelogs.

      - alert: TailraceDiskFilling
        expr: |
          min by (namespace, streamapp, pod) (
            tailrace_disk_available_bytes / tailrace_disk_capacity_bytes < 0.1
            or tailrace_disk_available_bytes / tailrace_disk_capacity_bytes < 0.4
              and predict_linear(tailrace_disk_available_bytes[1h], 6 * 3600) < 0
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A state volume is nearly full, or will be within 6 hours.
          description: >-
            The volume of {{ $labels.namespace }}/{{ $labels.pod }} has {{ $value | humanizePercentage }} free.

      - alert: TailraceCrashLoop
        expr: |
          max by (namespace, streamapp) (tailrace_streamapp_degraded{reason="CrashLoop"})
          or sum by (namespace, streamapp) (increase(tailrace_worker_restarts_total[15m])) >= 3
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A StreamApp keeps crashing.
          description: Pods or workers of {{ $labels.namespace }}/{{ $labels.streamapp }} restart again and again.

      # A series may start above 0, which increase() alone would miss. Duplicates are dropped on purpose.
      - alert: TailraceRecordsDropped
        expr: |
          sum by (namespace, streamapp, reason) (
            (tailrace_records_dropped_total{reason!="duplicate"} unless tailrace_records_dropped_total offset 15m)
            or increase(tailrace_records_dropped_total{reason!="duplicate"}[15m])
          ) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A StreamApp is dropping records.
          description: >-
            {{ $labels.namespace }}/{{ $labels.streamapp }} dropped about {{ $value | printf "%.0f" }} record(s)
            in 15 minutes ({{ $labels.reason }}).

      - alert: TailraceRolledBack
        expr: max by (namespace, streamapp) (tailrace_streamapp_degraded{reason="RolledBack"})
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: An upgrade failed and was rolled back.
          description: >-
            {{ $labels.namespace }}/{{ $labels.streamapp }} runs its last stable revision, not the one in its spec.

      - alert: TailraceUpgradeHeld
        expr: max by (namespace, streamapp, reason) (tailrace_streamapp_degraded{reason=~"UpgradeHeld|RollbackHeld"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A change is held because it would lose state.
          description: "{{ $labels.namespace }}/{{ $labels.streamapp }} waits for a decision ({{ $labels.reason }})."

      # Every reason that has no alert of its own, so also any that is added later. A short gap does not restart the count.
      - alert: TailraceDegraded
        expr: |
          max by (namespace, streamapp, reason) (max_over_time(tailrace_streamapp_degraded{
            reason!~"CrashLoop|RolledBack|UpgradeHeld|RollbackHeld|OpenTransaction|StandbysMissing|RecordsLeftOut"
          }[2m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A StreamApp needs a person.
          description: "{{ $labels.namespace }}/{{ $labels.streamapp }} has been degraded for 15 minutes ({{ $labels.reason }})."

      - alert: TailraceAppDown
        expr: |
          max by (namespace, streamapp) (tailrace_streamapp_replicas{state="ready"}) == 0
          and max by (namespace, streamapp) (tailrace_streamapp_replicas{state="desired"}) > 0
          unless sum by (namespace, streamapp) (tailrace_tasks{role="active", state="restoring"}) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No pod of a StreamApp is ready.
          description: "{{ $labels.namespace }}/{{ $labels.streamapp }} has had no ready pod for 10 minutes."

  - name: tailrace-operator
    rules:
      - alert: TailraceReconcileFailing
        expr: sum by (namespace, streamapp) (increase(tailrace_streamapp_reconciles_total{result="error"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The operator keeps failing on a StreamApp.
          description: Edits to {{ $labels.namespace }}/{{ $labels.streamapp }} may not be applied, and its status may be stale.

      - alert: TailraceOperatorDown
        expr: absent(tailrace_operator_leader == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No Tailrace operator is leading.
          description: Apps go on running, but edits are not applied, and statuses and some alerts are stale.
