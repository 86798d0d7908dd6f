# promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a stall alerts once for the run, and only while it lasts
    interval: 1m
    input_series:
      - series: stepscope_stall_age_seconds{stepscope_run="hung", stepscope_rank="0"}
        values: 0 60+60x5 0x9
      - series: stepscope_stall_age_seconds{stepscope_run="hung", stepscope_rank="1", stepscope_loop="2"}
        values: 0 60+60x5 0x9
      - series: stepscope_stall_age_seconds{stepscope_run="hiccup", stepscope_rank="0"}
        values: 0 0 0 0 65 0x9
    alert_rule_test:
      - alertname: TrainingStalled
        eval_time: 4m
        exp_alerts:
          - exp_labels: { stepscope_run: hung, severity: critical }
            exp_annotations: { summary: hung has made no progress for 4m 0s }
      - alertname: TrainingStalled
        eval_time: 8m

  - name: a finding alerts from the level warning, once it has lasted
    interval: 1m
    input_series:
      - series: stepscope_finding_severity{stepscope_run="slow", stepscope_rank="0", stepscope_finding="input_bound"}
        values: 3x20
      - series: stepscope_finding_severity{stepscope_run="cold", stepscope_rank="0", stepscope_finding="input_bound"}
        values: 3x5 1x15
      - series: stepscope_finding_severity{stepscope_run="leak", stepscope_rank="3", stepscope_finding="memory_growth"}
        values: 2x20
      - series: stepscope_finding_severity{stepscope_run="drip", stepscope_rank="0", stepscope_finding="memory_growth"}
        values: 1x20
    alert_rule_test:
      - alertname: TrainingInputBound
        eval_time: 4m
      - alertname: TrainingInputBound
        eval_time: 15m
        exp_alerts:
          - exp_labels: { stepscope_run: slow, severity: warning }
            exp_annotations: { summary: slow waits for its data }
      - alertname: TrainingMemoryGrowth
        eval_time: 15m
        exp_alerts:
          - exp_labels: { stepscope_run: leak, stepscope_rank: "3", severity: warning }
            exp_annotations: { summary: The memory of rank 3 of leak keeps growing }

  - name: the straggler is the rank that does not wait; a slow network or a single rank has none
    interval: 1m
    input_series:
      - series: stepscope_phase_time_seconds_total{stepscope_run="late", stepscope_rank="0", stepscope_phase="backward"}
        values: 0+60x20
      - series: stepscope_communication_time_seconds_total{stepscope_run="late", stepscope_rank="0", stepscope_phase="backward"}
        values: 0+15x20
      - series: stepscope_phase_time_seconds_total{stepscope_run="late", stepscope_rank="1", stepscope_phase="backward"}
        values: 0+45x20
      - series: stepscope_phase_time_seconds_total{stepscope_run="late", stepscope_rank="1", stepscope_phase="other", stepscope_loop="2"}
        values: 0+15x20
      - series: stepscope_phase_time_seconds_total{stepscope_run="network", stepscope_rank="0", stepscope_phase="backward"}
        values: 0+60x20
      - series: stepscope_communication_time_seconds_total{stepscope_run="network", stepscope_rank="0", stepscope_phase="backward"}
        values: 0+30x20
      - series: stepscope_phase_time_seconds_total{stepscope_run="network", stepscope_rank="1", stepscope_phase="backward"}
        values: 0+60x20
      - series: stepscope_communication_time_seconds_total{stepscope_run="network", stepscope_rank="1", stepscope_phase="backward"}
        values: 0+36x20
      - series: stepscope_phase_time_seconds_total{stepscope_run="alone", stepscope_rank="0", stepscope_phase="backward"}
        values: 0+60x20
    alert_rule_test:
      - alertname: TrainingStraggler
        eval_time: 15m
        exp_alerts:
          - exp_labels: { stepscope_run: late, stepscope_rank: "1", severity: warning }
            exp_annotations: { summary: The other ranks of late wait for rank 1 for 25% of the time }

  # `_` is a minute with no export. As over OTLP, no series is ever marked stale.
  - name: a job that ends or is killed during a stall raises nothing
    interval: 1m
    input_series:
      - series: stepscope_stall_age_seconds{stepscope_run="terminated", stepscope_rank="0"}
        values: 0 60 120 180
      - series: stepscope_state{stepscope_run="terminated", stepscope_rank="0", value="running"}
        values: 1 1 1
      - series: stepscope_state{stepscope_run="terminated", stepscope_rank="0", value="SIGTERM"}
        values: _ _ _ 1
      - series: stepscope_stall_age_seconds{stepscope_run="killed", stepscope_rank="0"}
        values: 0 60 120
      - series: stepscope_state{stepscope_run="killed", stepscope_rank="0", value="running"}
        values: 1 1 1
    alert_rule_test:
      - { alertname: TrainingStalled, eval_time: 3m }
      - { alertname: TrainingStalled, eval_time: 4m }
      - { alertname: TrainingStalled, eval_time: 6m }

  - name: a job that ends or is killed just before its fault has lasted raises nothing
    interval: 1m
    input_series:
      - series: stepscope_finding_severity{stepscope_run="done", stepscope_rank="0", stepscope_finding="input_bound"}
        values: 3x10
      - series: stepscope_state{stepscope_run="done", stepscope_rank="0", value="running"}
        values: 1x9
      - series: stepscope_state{stepscope_run="done", stepscope_rank="0", value="finished"}
        values: _x10 1
      - series: stepscope_finding_severity{stepscope_run="killed", stepscope_rank="0", stepscope_finding="input_bound"}
        values: 3x9
      - series: stepscope_finding_severity{stepscope_run="killed", stepscope_rank="0", stepscope_finding="memory_growth"}
        values: 3x9
      - series: stepscope_phase_time_seconds_total{stepscope_run="killed", stepscope_rank="0", stepscope_phase="backward"}
        values: 0+60x10
      - series: stepscope_communication_time_seconds_total{stepscope_run="killed", stepscope_rank="0", stepscope_phase="backward"}
        values: 0+30x10
      - series: stepscope_phase_time_seconds_total{stepscope_run="killed", stepscope_rank="1", stepscope_phase="other"}
        values: 0+60x10
    alert_rule_test:
      - { alertname: TrainingInputBound, eval_time: 10m }
      - { alertname: TrainingInputBound, eval_time: 12m }
      - { alertname: TrainingMemoryGrowth, eval_time: 10m }
      - { alertname: TrainingStraggler, eval_time: 11m }
      - { alertname: TrainingStraggler, eval_time: 12m }

  - name: an alert ends with its job, at once or after 90 s of silence
    interval: 1m
    input_series:
      - series: stepscope_stall_age_seconds{stepscope_run="failed", stepscope_rank="0"}
        values: 0+60x5
      - series: stepscope_state{stepscope_run="failed", stepscope_rank="0", value="TimeoutError"}
        values: _x5 1
      - series: stepscope_stall_age_seconds{stepscope_run="killed", stepscope_rank="0"}
        values: 0+60x5
    alert_rule_test:
      - alertname: TrainingStalled
        eval_time: 6m
        exp_alerts:
          - exp_labels: { stepscope_run: killed, severity: critical }
            exp_annotations: { summary: killed has made no progress for 5m 0s }
      - { alertname: TrainingStalled, eval_time: 7m }

  - name: neither an earlier attempt's ending nor a helper's silences a job, and its stall is not inherited
    interval: 1m
    input_series:
      - series: stepscope_state{stepscope_run="new", stepscope_rank="0", instance="a", value="SIGTERM"}
        values: 1
      - series: stepscope_state{stepscope_run="new", stepscope_rank="0", instance="helper", value="finished"}
        values: _ _ _ 1
      - series: stepscope_stall_age_seconds{stepscope_run="new", stepscope_rank="0", instance="b"}
        values: _ 60+60x3
      - series: stepscope_state{stepscope_run="same", stepscope_rank="0", value="SIGTERM"}
        values: 1
      - series: stepscope_state{stepscope_run="same", stepscope_rank="0", value="running"}
        values: _ 1x3
      - series: stepscope_stall_age_seconds{stepscope_run="same", stepscope_rank="0"}
        values: _ 60+60x3
      - series: stepscope_state{stepscope_run="cured", stepscope_rank="0", value="running"}
        values: 1x4
      - series: stepscope_stall_age_seconds{stepscope_run="cured", stepscope_rank="0"}
        values: 60 120
    alert_rule_test:
      - alertname: TrainingStalled
        eval_time: 3m
        exp_alerts:
          - exp_labels: { stepscope_run: new, severity: critical }
            exp_annotations: { summary: new has made no progress for 3m 0s }
          - exp_labels: { stepscope_run: same, severity: critical }
            exp_annotations: { summary: same has made no progress for 3m 0s }
