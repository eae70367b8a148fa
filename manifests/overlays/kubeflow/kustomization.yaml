resources:
  - ../../base
  - runners.yaml
