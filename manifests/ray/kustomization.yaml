resources:
  - raycluster.yaml
  - network-policy.yaml
