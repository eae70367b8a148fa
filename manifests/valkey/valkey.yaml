# One Valkey for the servers' live events. Its password and its URL are in the Secret seqrec-live.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: seqrec-valkey
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: seqrec-valkey
spec:
  selector: {app.kubernetes.io/name: seqrec, app.kubernetes.io/component: valkey}
  ports: [{name: valkey, port: 6379}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: seqrec-valkey
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: seqrec, app.kubernetes.io/component: valkey}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
      ports: [{port: 6379}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: seqrec-valkey
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: seqrec, app.kubernetes.io/component: valkey}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: seqrec
        app.kubernetes.io/component: valkey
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
          persistentVolumeClaim: {claimName: seqrec-valkey}
      containers:
        - name: valkey
          image: valkey/valkey:9.1
          command: [valkey-server]
          args:
            - --dir
            - /data
            # An event is on the disk before it is answered.
            - --appendonly
            - "yes"
            - --appendfsync
            - always
            - --save
            - ""
            # Room for --live-max-events, and as much again for the copy that rewrites the file.
            - --maxmemory
            - 2gb
            - --maxmemory-policy
            - noeviction
            - --requirepass
            - $(PASSWORD)
          env:
            - name: PASSWORD
              valueFrom:
                secretKeyRef: {name: seqrec-live, key: password}
          ports: [{name: valkey, containerPort: 6379}]
          readinessProbe:
            tcpSocket: {port: valkey}
            periodSeconds: 3
          resources:
            requests: {cpu: 100m, memory: 2Gi}
            limits: {memory: 4Gi}
          volumeMounts: [{name: data, mountPath: /data}]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
