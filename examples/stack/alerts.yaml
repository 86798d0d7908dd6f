# OTLP never says that a series has ended, so a gauge shows its last value for 5 more minutes, and
# a killed job looks like one between two exports. `for` would count that time. So these rules
# time a fault by the exports that report it, and leave out a process that has said how it ended.
groups:
  - name: stepscope
    rules:
      # An ending holds until a restarted process with the same labels says `running`.
      - record: process:stepscope_ended:timestamp
        expr: >-
          max without (value) (timestamp(stepscope_state{value!="running"}))
          unless (
            max without (value) (timestamp(stepscope_state{value="running"}))
            > max without (value) (timestamp(stepscope_state{value!="running"}))
          )

      # Collectives even out the step times, so a straggler shows as the rank that waits least.
      # A rank that has never waited has no series of waits, hence the zero.
      - record: rank:stepscope_waiting:ratio_rate5m
        expr: >-
          (
            sum by (stepscope_run, stepscope_rank) (rate(stepscope_communication_time_seconds_total[5m]))
            or 0 * sum by (stepscope_run, stepscope_rank) (rate(stepscope_phase_time_seconds_total[5m]))
          )
          / (sum by (stepscope_run, stepscope_rank) (rate(stepscope_phase_time_seconds_total[5m])) > 0)

      # The mean share of the other ranks, less this rank's.
      - record: rank:stepscope_awaited:ratio_rate5m
        expr: >-
          (
            avg by (stepscope_run) (rank:stepscope_waiting:ratio_rate5m)
            - on (stepscope_run) group_right () rank:stepscope_waiting:ratio_rate5m
          )
          / on (stepscope_run) group_left ()
          (1 - 1 / count by (stepscope_run) (rank:stepscope_waiting:ratio_rate5m))

      # The latest export with each fault. Raise the 90 s if exports are more than 60 s apart.
      # A severity is 0 none, 1 info, 2 warning or 3 critical.
      - record: fault:stepscope_last_reported:timestamp
        expr: >-
          max without (stepscope_loop, stepscope_phase) (
            timestamp(stepscope_finding_severity{stepscope_finding=~"input_bound|memory_growth"})
            and stepscope_finding_severity >= 2
            or label_replace(
              timestamp(stepscope_stall_age_seconds) and stepscope_stall_age_seconds > 0,
              "stepscope_finding", "stall", "", ""
            )
            or label_replace(
              timestamp(stepscope_phase_time_seconds_total)
              and on (stepscope_run, stepscope_rank) rank:stepscope_awaited:ratio_rate5m > 0.15,
              "stepscope_finding", "straggler", "", ""
            )
          ) > time() - 90
          unless ignoring (stepscope_finding) process:stepscope_ended:timestamp

      - record: fault:stepscope_first_reported:timestamp
        expr: >-
          fault:stepscope_first_reported:timestamp and fault:stepscope_last_reported:timestamp
          or fault:stepscope_last_reported:timestamp

      - record: fault:stepscope_reported:seconds
        expr: >-
          max by (stepscope_run, stepscope_rank, stepscope_finding)
          (fault:stepscope_last_reported:timestamp - fault:stepscope_first_reported:timestamp)

      - alert: TrainingStalled
        # A process reports a stall after 60 s or 20 usual steps with no progress.
        expr: >-
          max by (stepscope_run) (
            stepscope_stall_age_seconds
            and on (stepscope_run, stepscope_rank)
            fault:stepscope_reported:seconds{stepscope_finding="stall"} >= 2 * 60
          )
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.stepscope_run }} has made no progress for {{ $value | humanizeDuration }}"

      - alert: TrainingInputBound
        expr: >-
          max by (stepscope_run)
          (fault:stepscope_reported:seconds{stepscope_finding="input_bound"}) >= 10 * 60
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.stepscope_run }} waits for its data"

      - alert: TrainingMemoryGrowth
        expr: >-
          max by (stepscope_run, stepscope_rank)
          (fault:stepscope_reported:seconds{stepscope_finding="memory_growth"}) >= 10 * 60
        labels:
          severity: warning
        annotations:
          summary: "The memory of rank {{ $labels.stepscope_rank }} of {{ $labels.stepscope_run }} keeps growing"

      - alert: TrainingStraggler
        expr: >-
          rank:stepscope_awaited:ratio_rate5m
          and on (stepscope_run, stepscope_rank)
          fault:stepscope_reported:seconds{stepscope_finding="straggler"} >= 10 * 60
        labels:
          severity: warning
        annotations:
          summary: >-
            The other ranks of {{ $labels.stepscope_run }} wait for rank {{ $labels.stepscope_rank }}
            for {{ $value | humanizePercentage }} of the time
