resources:
  - server.yaml
configMapGenerator:
  - name: seqrec-server
    literals:
      - SEQREC_STORE=s3://seqrec
      - SEQREC_MODEL=hstu
