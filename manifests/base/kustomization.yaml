resources:
  - rbac.yaml
  - network-policy.yaml
