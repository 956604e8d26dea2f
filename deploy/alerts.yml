# Prometheus rules. They expect the agents to be scraped as the job "memtrace".
groups:
  - name: memtrace
    rules:
      # It is 1 for the finding that has added the most lately, so alerts keep their labels.
      - record: resource:memtrace_culprit:top1
        expr: |
          topk by (instance, job_id, resource) (
            1, sum_over_time(memtrace_finding_growth_bytes_per_second{file!=""}[10m])
          ) > bool 0

      # The holder is looked up, and is no label: an alert must not start over when it is found.
      # Loading data or a model is growth too, so this waits.
      - alert: MemtraceGrowing
        expr: |
          (memtrace_memory_time_to_limit_seconds < 7 * 86400)
            * on (instance, job_id, resource) group_left (id, kind, file, line, function)
              resource:memtrace_culprit:top1
          or on (instance, job_id, resource)
          (memtrace_memory_time_to_limit_seconds < 7 * 86400)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.command }} of {{ $labels.user }} on {{ $labels.instance }}
            keeps growing{{ if $labels.file }} at {{ $labels.file }}{{ if $labels.line }}:{{ $labels.line }}{{ end }}{{ end }}
            {{- with printf "memtrace_finding_holder_bytes{instance='%s',job_id='%s',id='%s'}" $labels.instance $labels.job_id $labels.id | query }}, kept by {{ . | first | label "held_by" }}{{ end }}
          description: >-
            It will reach its {{ $labels.resource }} limit in about {{ $value | humanizeDuration }}.
            `memtrace jobs` on that node lists its recording.

      - alert: MemtraceLimitNear
        expr: |
          (memtrace_memory_time_to_limit_seconds < 1800)
            * on (instance, job_id, resource) group_left (id, kind, file, line, function)
              resource:memtrace_culprit:top1
          or on (instance, job_id, resource)
          (memtrace_memory_time_to_limit_seconds < 1800)
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.command }} of {{ $labels.user }} on {{ $labels.instance }}
            is about to run out of memory{{ if $labels.file }}, growing at {{ $labels.file }}{{ if $labels.line }}:{{ $labels.line }}{{ end }}{{ end }}
            {{- with printf "memtrace_finding_holder_bytes{instance='%s',job_id='%s',id='%s'}" $labels.instance $labels.job_id $labels.id | query }}, kept by {{ . | first | label "held_by" }}{{ end }}
          description: >-
            It will reach its {{ $labels.resource }} limit in about {{ $value | humanizeDuration }}.
            Save a checkpoint now.

      # A GPU is left out, since PyTorch's cache fills one as a matter of course.
      - alert: MemtraceNearMiss
        expr: memtrace_memory_near_miss_room_bytes{resource="host"}
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.command }} of {{ $labels.user }} on {{ $labels.instance }}
            has come within {{ $value | humanize1024 }}B of its memory limit
          description: >-
            A slightly higher peak would kill it. `sudo memtrace -p PID` names the line at the next one.

      - alert: MemtraceOomKilled
        expr: memtrace_job_oom_kill_timestamp_seconds
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.command }} of {{ $labels.user }} on {{ $labels.instance }}
            was OOM-killed{{ if $labels.file }}, after allocating at {{ $labels.file }}{{ if $labels.line }}:{{ $labels.line }}{{ end }}{{ end }}
            {{- if $labels.held_by }}, kept by {{ $labels.held_by }}{{ end }}
          description: "`memtrace jobs` on that node lists its dump."

      - alert: MemtraceAgentDown
        expr: |
          up{job="memtrace"} == 0
          or on (instance) time() - memtrace_last_update_timestamp_seconds > 300
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The memtrace agent on {{ $labels.instance }} is down or stuck
          description: Its jobs are not being watched, and will leave no dump.
