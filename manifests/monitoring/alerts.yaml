# docs/reference/operations/alerts.md says what to do about each.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: seqrec
spec:
  groups:
    - name: seqrec
      rules:
        - alert: SeqrecTrainingStalled
          # A frozen trainer answers no scrape, so this looks back at its last answer.
          expr: |
            (
              time() - max by (namespace, model) (
                max_over_time(seqrec_train_last_update_timestamp_seconds[12h])
                or seqrec_stage_started_timestamp_seconds{stage="train"}
              ) > 1800
            )
            and on (namespace, model) (seqrec_stage_running{stage="train"} == 1)
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.model }} has made no update for half an hour."
        - alert: SeqrecLossNotFinite
          expr: max by (namespace, model) (seqrec_stage_diverged) == 1
          labels: {severity: critical}
          annotations:
            summary: "The training of {{ $labels.model }} has diverged."
        - alert: SeqrecRestartLoop
          # Not increase(), because the count moves between pods with the leader.
          expr: |
            max by (namespace, model) (seqrec_train_restarts_total)
            - min by (namespace, model) (min_over_time(seqrec_train_restarts_total[30m])) >= 4
          labels: {severity: warning}
          annotations:
            summary: "The workers of {{ $labels.model }} keep restarting."
        - alert: SeqrecRunFailed
          expr: min by (namespace, model) (seqrec_run_success) == 0
          for: 15m
          labels: {severity: critical}
          annotations:
            summary: "The last run of {{ $labels.model }} failed."
        - alert: SeqrecRunDied
          expr: |
            max by (namespace, model, stage) (
              time() - seqrec_stage_heartbeat_timestamp_seconds > 900 and seqrec_stage_running == 1
            )
          labels: {severity: critical}
          annotations:
            summary: "The {{ $labels.stage }} stage of {{ $labels.model }} has gone silent."
        - alert: SeqrecNoRun
          expr: |
            time() - max by (namespace, model) (seqrec_run_last_timestamp_seconds{model!="demo"})
              > 30 * 3600
          labels: {severity: warning}
          annotations:
            summary: "No run of {{ $labels.model }} has ended for 30 hours."
        - alert: SeqrecNoRunOnRecord
          expr: absent(seqrec_run_last_timestamp_seconds)
          for: 30h
          labels: {severity: warning}
          annotations:
            summary: No run has reported to the Pushgateway for 30 hours.
        - alert: SeqrecVersionsHeld
          expr: max by (namespace, model) (seqrec_gate_held_runs{model!="demo"}) >= 2
          labels: {severity: warning}
          annotations:
            summary: "The gate has held {{ $value }} runs of {{ $labels.model }} in a row."
        - alert: SeqrecDaySetAside
          expr: max by (namespace, model) (seqrec_days_set_aside) > 0
          labels: {severity: warning}
          annotations:
            summary: "The last run of {{ $labels.model }} found a bad day in its data."
        - alert: SeqrecModelStale
          expr: |
            time() - max by (namespace, model) (
              seqrec_champion_created_timestamp_seconds{model!="demo"}
            ) > 72 * 3600
          labels: {severity: warning}
          annotations:
            summary: "The champion of {{ $labels.model }} is over three days old."
        - alert: SeqrecServerDown
          expr: |
            max by (namespace, model) (max_over_time(seqrec_serve_model_version[1h]))
            unless max by (namespace, model) (seqrec_serve_model_version)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: "No server answers for {{ $labels.model }}."
        - alert: SeqrecServerErrors
          expr: |
            sum by (namespace, model) (rate(seqrec_serve_requests_total{status=~"5.."}[5m]))
            / sum by (namespace, model) (rate(seqrec_serve_requests_total[5m])) > 0.01
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "Over 1% of the requests to {{ $labels.model }} fail."
        - alert: SeqrecServerSlow
          expr: |
            histogram_quantile(
              0.99, sum by (namespace, model, le) (rate(seqrec_serve_request_seconds_bucket[5m]))
            ) > 0.25
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "One request in a hundred to {{ $labels.model }} takes over 250 ms."
        - alert: SeqrecServerCannotReload
          expr: max by (namespace, model, what) (seqrec_serve_reload_failing) == 1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "A server of {{ $labels.model }} cannot read its {{ $labels.what }} again."
        - alert: SeqrecLiveLogDown
          expr: min by (namespace, model) (seqrec_serve_live_available) == 0
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: "A server of {{ $labels.model }} cannot reach its live log."
        - alert: SeqrecEventsNotFlushed
          expr: |
            time() - max by (namespace, model) (seqrec_serve_last_flush_timestamp_seconds) > 3600
            and max by (namespace, model) (seqrec_serve_unflushed_events) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "The live events of {{ $labels.model }} have not been flushed for an hour."
