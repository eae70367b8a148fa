# torchrun's rendezvous (23456) has no authentication, and Gloo and NCCL take ports at random.
# So only other workers reach a worker, apart from its metrics.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: seqrec-workers
spec:
  podSelector: &workers
    matchLabels: {app.kubernetes.io/name: seqrec, app.kubernetes.io/component: worker}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: *workers
    - from:
        - namespaceSelector: {}
      ports:
        - port: 9400
