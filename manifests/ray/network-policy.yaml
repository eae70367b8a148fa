# Whoever reaches Ray can run code on it, and its nodes need nothing but each other and DNS.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: seqrec-ray
spec:
  podSelector: &nodes
    matchLabels: {ray.io/cluster: seqrec}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector: *nodes
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: seqrec}
      ports: [{port: 10001}]
  egress:
    - to:
        - podSelector: *nodes
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
