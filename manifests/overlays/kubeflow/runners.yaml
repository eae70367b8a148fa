# `kfp run submit` cannot name an account, so KFP's own run the stages.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: seqrec-pipeline-runners
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: seqrec-launcher}
subjects:
  - {kind: ServiceAccount, name: pipeline-runner} # standalone KFP
  - {kind: ServiceAccount, name: default-editor} # multi-user Kubeflow
