# Run by `promtool test rules`.
rule_files: [../deploy/alerts.yml]
tests:
  - name: a leak is blamed on its largest finding, and a short rise fires nothing
    interval: 1m
    input_series:
      - series: memtrace_memory_time_to_limit_seconds{instance="a",job_id="1-2",user="ops",command="python",resource="host"}
        values: 3000-60x30
      - series: memtrace_finding_growth_bytes_per_second{instance="a",job_id="1-2",user="ops",command="python",resource="host",id="aa",kind="live",file="train.py",line="88"}
        values: 900x30
      - series: memtrace_finding_growth_bytes_per_second{instance="a",job_id="1-2",user="ops",command="python",resource="host",id="bb",kind="live",file="log.py",line="3"}
        values: 10x7 1000 10x21
      - series: memtrace_finding_holder_bytes{instance="a",job_id="1-2",resource="host",id="aa",held_by="Logger.history"}
        values: _x18 5000x12
      - series: memtrace_finding_holder_bytes{instance="a",job_id="1-2",resource="host",id="bb",held_by="Other.lines"}
        values: 50x30
      - series: memtrace_memory_time_to_limit_seconds{instance="a",job_id="3-4",resource="host"}
        values: 9000x5 stale
    alert_rule_test:
      - {eval_time: 14m, alertname: MemtraceGrowing, exp_alerts: []}
      - eval_time: 16m
        alertname: MemtraceGrowing
        exp_alerts:
          - exp_labels: {instance: a, job_id: 1-2, user: ops, command: python, resource: host, id: aa, kind: live, file: train.py, line: 88, severity: warning}
            exp_annotations:
              summary: python of ops on a keeps growing at train.py:88
              description: It will reach its host limit in about 34m 0s. `memtrace jobs` on that node lists its recording.
      - {eval_time: 20m, alertname: MemtraceLimitNear, exp_alerts: []}
      - eval_time: 25m
        alertname: MemtraceLimitNear
        exp_alerts:
          - exp_labels: {instance: a, job_id: 1-2, user: ops, command: python, resource: host, id: aa, kind: live, file: train.py, line: 88, severity: critical}
            exp_annotations:
              summary: python of ops on a is about to run out of memory, growing at train.py:88, kept by Logger.history
              description: It will reach its host limit in about 25m 0s. Save a checkpoint now.

  - name: growth without a stack still fires
    interval: 1m
    input_series:
      - series: memtrace_memory_time_to_limit_seconds{instance="a",job_id="1-2",user="ops",command="python",resource="gpu:0"}
        values: 600x5
    alert_rule_test:
      - eval_time: 2m
        alertname: MemtraceLimitNear
        exp_alerts:
          - exp_labels: {instance: a, job_id: 1-2, user: ops, command: python, resource: "gpu:0", severity: critical}
            exp_annotations:
              summary: python of ops on a is about to run out of memory
              description: It will reach its gpu:0 limit in about 10m 0s. Save a checkpoint now.

  - name: an OOM kill fires at once
    interval: 1m
    input_series:
      - series: memtrace_job_oom_kill_timestamp_seconds{instance="a",job_id="1-2",user="ops",command="python",file="train.py",line="88",held_by="Logger.history"}
        values: _ _ 120x3
    alert_rule_test:
      - {eval_time: 1m, alertname: MemtraceOomKilled, exp_alerts: []}
      - eval_time: 2m
        alertname: MemtraceOomKilled
        exp_alerts:
          - exp_labels: {instance: a, job_id: 1-2, user: ops, command: python, file: train.py, line: 88, held_by: Logger.history, severity: critical}
            exp_annotations:
              summary: python of ops on a was OOM-killed, after allocating at train.py:88, kept by Logger.history
              description: "`memtrace jobs` on that node lists its dump."

  - name: an agent that is down or stuck fires, and a sound one does not
    interval: 1m
    input_series:
      - {series: 'up{job="memtrace",instance="down"}', values: 0x15}
      - {series: 'memtrace_last_update_timestamp_seconds{job="memtrace",instance="stuck"}', values: 0x15}
      - {series: 'memtrace_last_update_timestamp_seconds{job="memtrace",instance="sound"}', values: 0+60x15}
    alert_rule_test:
      - eval_time: 12m
        alertname: MemtraceAgentDown
        exp_alerts:
          - exp_labels: {job: memtrace, instance: down, severity: warning}
            exp_annotations:
              summary: The memtrace agent on down is down or stuck
              description: Its jobs are not being watched, and will leave no dump.
          - exp_labels: {job: memtrace, instance: stuck, severity: warning}
            exp_annotations:
              summary: The memtrace agent on stuck is down or stuck
              description: Its jobs are not being watched, and will leave no dump.

  - name: a near miss fires on the host only
    interval: 1m
    input_series:
      - series: memtrace_memory_near_miss_room_bytes{instance="a",job_id="1-2",user="ops",command="python",resource="host"}
        values: _x3 26214400x3
      - series: memtrace_memory_near_miss_room_bytes{instance="a",job_id="1-2",user="ops",command="python",resource="gpu:0"}
        values: 1000x6
    alert_rule_test:
      - {eval_time: 2m, alertname: MemtraceNearMiss, exp_alerts: []}
      - eval_time: 4m
        alertname: MemtraceNearMiss
        exp_alerts:
          - exp_labels: {instance: a, job_id: 1-2, user: ops, command: python, resource: host, severity: warning}
            exp_annotations:
              summary: python of ops on a has come within 25MiB of its memory limit
              description: A slightly higher peak would kill it. `sudo memtrace -p PID` names the line at the next one.
