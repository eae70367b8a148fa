resources:
  - minio.yaml
