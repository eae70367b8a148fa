# The five stages in one pod, for a cluster without Kubeflow.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: seqrec-nightly
spec:
  schedule: "30 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3600
  jobTemplate:
    spec:
      # The run's id is the job's name, so a new pod resumes.
      backoffLimit: 3
      activeDeadlineSeconds: 43200
      podFailurePolicy:
        rules:
          - action: Ignore
            onPodConditions: [{type: DisruptionTarget, status: "True"}]
          - action: FailJob
            onExitCodes: {operator: In, values: [2]}
      template:
        metadata:
          labels:
            app.kubernetes.io/name: seqrec
            seqrec/metrics: "true"
            sidecar.istio.io/inject: "false"
        spec:
          restartPolicy: Never
          serviceAccountName: seqrec-worker
          shareProcessNamespace: true
          imagePullSecrets: [{name: seqrec-registry}]
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: seqrec
              image: seqrec
              # Add --data and any other flag of `seqrec run`. Without it, this trains the demo.
              args: [run, --run-id=$(JOB_NAME), --metrics-port=9400]
              env:
                - name: JOB_NAME
                  valueFrom:
                    fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}
              envFrom:
                - configMapRef: {name: seqrec-nightly}
                - configMapRef: {name: seqrec-monitoring, optional: true}
                - secretRef: {name: seqrec-s3, optional: true}
                - secretRef: {name: seqrec-data, optional: true}
                - secretRef: {name: seqrec-mlflow, optional: true}
              ports: [{name: metrics, containerPort: 9400}]
              resources:
                requests: {cpu: "1", memory: 4Gi, ephemeral-storage: 5Gi}
                limits: {cpu: "2", memory: 4Gi}
              volumeMounts: [{name: scratch, mountPath: /tmp}]
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
          volumes: [{name: scratch, emptyDir: {}}]
