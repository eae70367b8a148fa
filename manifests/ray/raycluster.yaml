# A Ray cluster for the work on data, for KubeRay. Give the pipeline ray=ray://seqrec-head-svc:10001.
# It has never met the operator. Its token is in the Secret seqrec-ray.
apiVersion: v1
kind: ConfigMap
metadata:
  name: seqrec-ray
data:
  # Without this file in its home, Ray asks the clouds' metadata addresses where it runs.
  ray_bootstrap_config.yaml: |
    max_workers: 1
  # KubeRay may start Ray from a login shell, which forgets the image's PATH.
  .profile: |
    export PATH=/opt/seqrec/bin:$PATH
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: seqrec
spec:
  headGroupSpec:
    rayStartParams:
      # All data passes through the head, so it runs no partition itself.
      num-cpus: "0"
      include-dashboard: "false"
      # Ray would otherwise find its address by way of a public one.
      node-ip-address: $POD_IP
    template:
      metadata: &metadata
        labels:
          app.kubernetes.io/component: ray
          sidecar.istio.io/inject: "false"
      spec:
        automountServiceAccountToken: false
        imagePullSecrets: [{name: seqrec-registry}]
        securityContext: &pod-security
          runAsNonRoot: true
          runAsUser: 65532
          seccompProfile: {type: RuntimeDefault}
        volumes: &volumes
          - {name: tmp, emptyDir: {}}
          - {name: home, configMap: {name: seqrec-ray}}
        containers:
          - name: ray
            image: seqrec
            ports:
              - {name: gcs-server, containerPort: 6379}
              - {name: client, containerPort: 10001}
            env: &env
              - {name: HOME, value: /home/ray}
              - {name: XDG_CACHE_HOME, value: /tmp/.cache}
              - name: POD_IP
                valueFrom: {fieldRef: {fieldPath: status.podIP}}
              - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
              # Ray reports even that reports are off. Nothing listens here.
              - {name: RAY_USAGE_STATS_REPORT_URL, value: "http://127.0.0.1:9"}
              - {name: RAY_AUTH_MODE, value: token}
              - name: RAY_AUTH_TOKEN
                valueFrom: {secretKeyRef: {name: seqrec-ray, key: RAY_AUTH_TOKEN}}
              # gRPC's fork handlers sometimes crash the server that the head starts for a client.
              - {name: GRPC_ENABLE_FORK_SUPPORT, value: "0"}
              # Each CPU runs a partition of its own.
              - {name: POLARS_MAX_THREADS, value: "1"}
            # KubeRay's own probes need wget and the dashboard, and the image has neither.
            readinessProbe:
              tcpSocket: {port: client}
            livenessProbe:
              tcpSocket: {port: gcs-server}
              initialDelaySeconds: 60
            resources:
              requests: {cpu: "2", memory: 8Gi}
              limits: {cpu: "2", memory: 8Gi}
            volumeMounts: &mounts
              - {name: tmp, mountPath: /tmp}
              - {name: home, mountPath: /home/ray}
            securityContext: &container-security
              allowPrivilegeEscalation: false
              readOnlyRootFilesystem: true
              capabilities: {drop: [ALL]}
  workerGroupSpecs:
    - groupName: workers
      replicas: 2
      minReplicas: 1
      maxReplicas: 64
      rayStartParams:
        node-ip-address: $POD_IP
        node-manager-port: "6380"
      template:
        metadata: *metadata
        spec:
          automountServiceAccountToken: false
          imagePullSecrets: [{name: seqrec-registry}]
          securityContext: *pod-security
          volumes: *volumes
          containers:
            - name: ray
              image: seqrec
              env: *env
              readinessProbe:
                tcpSocket: {port: 6380}
              livenessProbe:
                tcpSocket: {port: 6380}
                initialDelaySeconds: 60
              resources:
                requests: {cpu: "4", memory: 12Gi}
                limits: {cpu: "4", memory: 12Gi}
              volumeMounts: *mounts
              securityContext: *container-security
