# It keeps its metrics on a disk, because the alerts need to know of yesterday's run.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: seqrec-pushgateway
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: seqrec-pushgateway
spec:
  selector: {app.kubernetes.io/name: seqrec, app.kubernetes.io/component: pushgateway}
  ports: [{name: http, port: 9091}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: seqrec-pushgateway
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: seqrec, app.kubernetes.io/component: pushgateway}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: seqrec
        app.kubernetes.io/component: pushgateway
        sidecar.istio.io/inject: "false"
    spec:
      automountServiceAccountToken: false
      imagePullSecrets: [{name: seqrec-registry}]
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        fsGroup: 65534
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: seqrec-pushgateway}
      containers:
        - name: pushgateway
          image: prom/pushgateway:v1.11.1
          args: [--persistence.file=/data/metrics, --persistence.interval=1m]
          ports: [{name: http, containerPort: 9091}]
          readinessProbe:
            httpGet: {path: /-/ready, port: http}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 128Mi}
          volumeMounts: [{name: data, mountPath: /data}]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
