# For promtool. Time starts at 0, and a sample comes every minute.
rule_files: [rules.yaml]
tests:
  - name: stalled, also once the trainer no longer answers, and not after its end
    interval: 1m
    input_series:
      - {series: 'seqrec_train_last_update_timestamp_seconds{model="shop"}', values: 0+60x10 stale}
      - {series: 'seqrec_stage_started_timestamp_seconds{model="shop",stage="train"}', values: 0x90}
      - {series: 'seqrec_stage_running{model="shop",stage="train"}', values: 1x59 0x30}
    alert_rule_test:
      - {eval_time: 39m, alertname: SeqrecTrainingStalled}
      - eval_time: 50m
        alertname: SeqrecTrainingStalled
        exp_alerts:
          - exp_labels: {model: shop, severity: warning}
            exp_annotations: {summary: shop has made no update for half an hour.}
      - {eval_time: 70m, alertname: SeqrecTrainingStalled}

  - name: an earlier run's last update does not make a new run stalled
    interval: 1m
    input_series:
      - {series: 'seqrec_train_last_update_timestamp_seconds{model="shop"}', values: 0 stale}
      - {series: 'seqrec_stage_started_timestamp_seconds{model="shop",stage="train"}', values: 0x59 3600x30}
      - {series: 'seqrec_stage_running{model="shop",stage="train"}', values: 0x59 1x30}
    alert_rule_test:
      - {eval_time: 80m, alertname: SeqrecTrainingStalled}

  - name: diverged
    interval: 1m
    input_series:
      - {series: 'seqrec_stage_diverged{model="shop",stage="train"}', values: 0 0 1}
    alert_rule_test:
      - {eval_time: 1m, alertname: SeqrecLossNotFinite}
      - eval_time: 2m
        alertname: SeqrecLossNotFinite
        exp_alerts:
          - exp_labels: {model: shop, severity: critical}
            exp_annotations: {summary: The training of shop has diverged.}

  - name: restarts, with a leader that moves
    interval: 1m
    input_series:
      - {series: 'seqrec_train_restarts_total{model="shop",pod="a"}', values: 0 1 2 stale}
      - {series: 'seqrec_train_restarts_total{model="shop",pod="b"}', values: _ _ _ 3 4x50}
    alert_rule_test:
      - {eval_time: 3m, alertname: SeqrecRestartLoop}
      - eval_time: 5m
        alertname: SeqrecRestartLoop
        exp_alerts:
          - exp_labels: {model: shop, severity: warning}
            exp_annotations: {summary: The workers of shop keep restarting.}
      - {eval_time: 45m, alertname: SeqrecRestartLoop}

  - name: failed, unless a retry soon succeeds
    interval: 1m
    input_series:
      - {series: 'seqrec_run_success{model="shop"}', values: 0x30}
      - {series: 'seqrec_run_success{model="retried"}', values: 0x9 1x20}
    alert_rule_test:
      - eval_time: 20m
        alertname: SeqrecRunFailed
        exp_alerts:
          - exp_labels: {model: shop, severity: critical}
            exp_annotations: {summary: The last run of shop failed.}

  - name: died without a word
    interval: 1m
    input_series:
      - {series: 'seqrec_stage_heartbeat_timestamp_seconds{model="shop",stage="ingest"}', values: 0x30}
      - {series: 'seqrec_stage_running{model="shop",stage="ingest"}', values: 0x30}
      - {series: 'seqrec_stage_heartbeat_timestamp_seconds{model="shop",stage="train"}', values: 0+60x9 600x20}
      - {series: 'seqrec_stage_running{model="shop",stage="train"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 20m, alertname: SeqrecRunDied}
      - eval_time: 28m
        alertname: SeqrecRunDied
        exp_alerts:
          - exp_labels: {model: shop, stage: train, severity: critical}
            exp_annotations: {summary: The train stage of shop has gone silent.}

  - name: no run, and a stale model, but not for the demo
    interval: 1m
    input_series:
      - {series: 'seqrec_run_last_timestamp_seconds{model="shop"}', values: 0x4400}
      - {series: 'seqrec_run_last_timestamp_seconds{model="demo"}', values: 0x4400}
      - {series: 'seqrec_champion_created_timestamp_seconds{model="shop"}', values: 0x4400}
      - {series: 'seqrec_champion_created_timestamp_seconds{model="demo"}', values: 0x4400}
    alert_rule_test:
      - {eval_time: 29h, alertname: SeqrecNoRun}
      - eval_time: 31h
        alertname: SeqrecNoRun
        exp_alerts:
          - exp_labels: {model: shop, severity: warning}
            exp_annotations: {summary: No run of shop has ended for 30 hours.}
      - {eval_time: 31h, alertname: SeqrecNoRunOnRecord}
      - {eval_time: 71h, alertname: SeqrecModelStale}
      - eval_time: 73h
        alertname: SeqrecModelStale
        exp_alerts:
          - exp_labels: {model: shop, severity: warning}
            exp_annotations: {summary: The champion of shop is over three days old.}

  - name: two runs held in a row, and not one
    interval: 1m
    input_series:
      - {series: 'seqrec_gate_held_runs{model="shop"}', values: 1x9 2x9 0x9}
    alert_rule_test:
      - {eval_time: 5m, alertname: SeqrecVersionsHeld}
      - eval_time: 15m
        alertname: SeqrecVersionsHeld
        exp_alerts:
          - exp_labels: {model: shop, severity: warning}
            exp_annotations: {summary: The gate has held 2 runs of shop in a row.}
      - {eval_time: 25m, alertname: SeqrecVersionsHeld}

  - name: a day is set aside, until the next run
    interval: 1m
    input_series:
      - {series: 'seqrec_days_set_aside{model="shop"}', values: 0x9 1x9 0x9}
    alert_rule_test:
      - {eval_time: 5m, alertname: SeqrecDaySetAside}
      - eval_time: 15m
        alertname: SeqrecDaySetAside
        exp_alerts:
          - exp_labels: {model: shop, severity: warning}
            exp_annotations: {summary: The last run of shop found a bad day in its data.}
      - {eval_time: 25m, alertname: SeqrecDaySetAside}

  - name: nothing has ever reported
    interval: 1m
    alert_rule_test:
      - {eval_time: 29h, alertname: SeqrecNoRunOnRecord}
      - eval_time: 31h
        alertname: SeqrecNoRunOnRecord
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: No run has reported to the Pushgateway for 30 hours.}

  - name: the last server has gone, and not one of two
    interval: 1m
    input_series:
      - {series: 'seqrec_serve_model_version{model="shop",pod="a"}', values: 3x5 stale}
      - {series: 'seqrec_serve_model_version{model="shop",pod="b"}', values: 3x20 stale}
    alert_rule_test:
      - {eval_time: 15m, alertname: SeqrecServerDown}
      - eval_time: 25m
        alertname: SeqrecServerDown
        exp_alerts:
          - exp_labels: {model: shop, severity: critical}
            exp_annotations: {summary: No server answers for shop.}

  - name: a server that fails, is slow and cannot reload, beside one that only refuses
    interval: 1m
    input_series:
      - {series: 'seqrec_serve_requests_total{model="shop",status="200"}', values: 0+100x30}
      - {series: 'seqrec_serve_requests_total{model="shop",status="503"}', values: 0+5x30}
      - {series: 'seqrec_serve_requests_total{model="fine",status="422"}', values: 0+100x30}
      - {series: 'seqrec_serve_request_seconds_bucket{model="shop",le="0.25"}', values: 0+90x30}
      - {series: 'seqrec_serve_request_seconds_bucket{model="shop",le="1.0"}', values: 0+100x30}
      - {series: 'seqrec_serve_request_seconds_bucket{model="shop",le="+Inf"}', values: 0+100x30}
      - {series: 'seqrec_serve_request_seconds_bucket{model="fine",le="0.25"}', values: 0+100x30}
      - {series: 'seqrec_serve_request_seconds_bucket{model="fine",le="+Inf"}', values: 0+100x30}
      - {series: 'seqrec_serve_reload_failing{model="shop",what="model"}', values: 1x30}
      - {series: 'seqrec_serve_reload_failing{model="fine",what="rules"}', values: 1x5 0x25}
    alert_rule_test:
      - eval_time: 20m
        alertname: SeqrecServerErrors
        exp_alerts:
          - exp_labels: {model: shop, severity: critical}
            exp_annotations: {summary: Over 1% of the requests to shop fail.}
      - eval_time: 20m
        alertname: SeqrecServerSlow
        exp_alerts:
          - exp_labels: {model: shop, severity: warning}
            exp_annotations: {summary: One request in a hundred to shop takes over 250 ms.}
      - eval_time: 20m
        alertname: SeqrecServerCannotReload
        exp_alerts:
          - exp_labels: {model: shop, what: model, severity: warning}
            exp_annotations: {summary: A server of shop cannot read its model again.}

  - name: a live server that loses its log and does not flush, beside one with nothing to flush
    interval: 1m
    input_series:
      - {series: 'seqrec_serve_live_available{model="shop"}', values: 1x9 0x90}
      - {series: 'seqrec_serve_live_available{model="fine"}', values: 1x9 0 1x89}
      - {series: 'seqrec_serve_last_flush_timestamp_seconds{model="shop"}', values: 0x99}
      - {series: 'seqrec_serve_last_flush_timestamp_seconds{model="fine"}', values: 0x99}
      - {series: 'seqrec_serve_unflushed_events{model="shop"}', values: 5x99}
      - {series: 'seqrec_serve_unflushed_events{model="fine"}', values: 0x99}
    alert_rule_test:
      - eval_time: 13m
        alertname: SeqrecLiveLogDown
        exp_alerts:
          - exp_labels: {model: shop, severity: critical}
            exp_annotations: {summary: A server of shop cannot reach its live log.}
      - {eval_time: 60m, alertname: SeqrecEventsNotFlushed}
      - eval_time: 80m
        alertname: SeqrecEventsNotFlushed
        exp_alerts:
          - exp_labels: {model: shop, severity: warning}
            exp_annotations: {summary: The live events of shop have not been flushed for an hour.}
