# Lets the daemon delete expired leases, for expiry.delete_after: kubectl apply -f config/rbac-expiry.yaml
# Deleting a lease wipes its host. Without this role, an expired lease keeps its host and its disks.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hostleased-expiry
rules:
  - apiGroups: [osac.openshift.io]
    resources: [hostleases, baremetalinstances]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hostleased-expiry
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: hostleased-expiry
subjects:
  - kind: ServiceAccount
    name: hostleased
    namespace: hostleased
