resources:
  - pushgateway.yaml
  - pod-monitors.yaml
  - alerts.yaml
generatorOptions:
  disableNameSuffixHash: true
configMapGenerator:
  - name: seqrec-monitoring
    literals:
      - SEQREC_PUSHGATEWAY=http://seqrec-pushgateway:9091
  - name: seqrec-dashboard
    files:
      - seqrec.json=dashboard.json
    options:
      # Grafana's sidecar provisions the dashboards that carry this label.
      labels: {grafana_dashboard: "1"}
