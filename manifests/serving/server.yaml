# The server never calls the Kubernetes API. The account is there to carry a cloud identity for S3.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: seqrec-server
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: seqrec-server
spec:
  # No replicas, which are the autoscaler's to set.
  selector:
    matchLabels: {app.kubernetes.io/name: seqrec, app.kubernetes.io/component: server}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: seqrec, app.kubernetes.io/component: server}
    spec:
      serviceAccountName: seqrec-server
      automountServiceAccountToken: false
      # A Service named seqrec-server would otherwise set variables that look like seqrec's own.
      enableServiceLinks: false
      imagePullSecrets: [{name: seqrec-registry}]
      # The drain, and 20 s for the last requests.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: seqrec, app.kubernetes.io/component: server}
      containers:
        - name: server
          image: seqrec
          # Add any other flag of `seqrec serve`, such as --items.
          args: [serve, $(SEQREC_MODEL), --host=0.0.0.0, --newest-histories, --drain-seconds=10]
          env:
            - name: SEQREC_SERVE_TOKEN
              valueFrom:
                secretKeyRef: {name: seqrec-server, key: token}
            # For --live, which `make deploy` adds beside the part valkey.
            - name: SEQREC_LIVE_URL
              valueFrom:
                secretKeyRef: {name: seqrec-live, key: url, optional: true}
          envFrom:
            - configMapRef: {name: seqrec-server}
            - secretRef: {name: seqrec-s3, optional: true}
            - secretRef: {name: seqrec-data, optional: true}
          ports: [{name: http, containerPort: 8000}]
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 3
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # Memory holds two versions for a moment when the alias moves.
          resources:
            requests: {cpu: "1", memory: 2Gi, ephemeral-storage: 2Gi}
            limits: {memory: 2Gi}
          volumeMounts: [{name: scratch, mountPath: /tmp}]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes: [{name: scratch, emptyDir: {}}]
---
apiVersion: v1
kind: Service
metadata:
  name: seqrec-server
spec:
  selector: {app.kubernetes.io/name: seqrec, app.kubernetes.io/component: server}
  ports: [{name: http, port: 80, targetPort: http}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: seqrec-server
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: seqrec-server}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: seqrec-server
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: seqrec, app.kubernetes.io/component: server}
