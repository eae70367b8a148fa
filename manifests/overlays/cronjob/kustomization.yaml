resources:
  - ../../base
  - cronjob.yaml
configMapGenerator:
  - name: seqrec-nightly
    literals:
      - SEQREC_STORE=s3://seqrec
