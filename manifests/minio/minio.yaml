# One MinIO with the bucket seqrec, for trying things out. Its keys are in the Secret seqrec-s3.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: seqrec-minio
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: seqrec-minio
spec:
  selector: {app.kubernetes.io/name: seqrec, app.kubernetes.io/component: minio}
  ports: [{name: http, port: 9000}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: seqrec-minio
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: seqrec, app.kubernetes.io/component: minio}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: seqrec
        app.kubernetes.io/component: minio
        sidecar.istio.io/inject: "false"
    spec:
      automountServiceAccountToken: false
      imagePullSecrets: [{name: seqrec-registry}]
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: seqrec-minio}
      containers:
        - name: minio
          image: minio/minio:RELEASE.2025-01-20T14-49-07Z
          command: [sh, -c, "mkdir -p /data/store/seqrec && exec minio server /data/store"]
          env:
            - {name: HOME, value: /data}
            - {name: MINIO_UPDATE, value: "off"}
            - {name: MINIO_BROWSER, value: "off"}
            - name: MINIO_ROOT_USER
              valueFrom:
                secretKeyRef: {name: seqrec-s3, key: AWS_ACCESS_KEY_ID}
            - name: MINIO_ROOT_PASSWORD
              valueFrom:
                secretKeyRef: {name: seqrec-s3, key: AWS_SECRET_ACCESS_KEY}
          ports: [{name: http, containerPort: 9000}]
          readinessProbe:
            httpGet: {path: /minio/health/ready, port: http}
          resources:
            requests: {cpu: 50m, memory: 1Gi}
            limits: {memory: 1Gi}
          volumeMounts: [{name: data, mountPath: /data}]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
