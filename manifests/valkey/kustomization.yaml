resources:
  - valkey.yaml
