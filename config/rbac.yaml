# What the daemon, its operators and tenants may do: kubectl apply -f config/rbac.yaml
# docs/kubernetes.md shows how to make a kubeconfig from it, and how to narrow it to some namespaces.
apiVersion: v1
kind: Namespace
metadata:
  name: hostleased # kubernetes.home_namespace
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hostleased
  namespace: hostleased
---
# The daemon can neither create nor delete a lease. config/rbac-expiry.yaml lets it delete those that have expired.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hostleased
rules:
  - apiGroups: [osac.openshift.io]
    resources: [hostleases, baremetalinstances]
    verbs: [get, list, watch, patch]
  - apiGroups: [osac.openshift.io]
    resources: [hostleases/status, baremetalinstances/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hostleased
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: hostleased
subjects:
  - kind: ServiceAccount
    name: hostleased
    namespace: hostleased
---
# The daemon's own objects, such as host records, cordons and the history, and the election.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hostleased
  namespace: hostleased
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hostleased
  namespace: hostleased
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: hostleased
subjects:
  - kind: ServiceAccount
    name: hostleased
    namespace: hostleased
---
# For people, and bound to no one here. `operate` is the verb that config/admission.yaml asks for.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hostleased-operator
rules:
  - apiGroups: [osac.openshift.io]
    resources: [hostleases, baremetalinstances]
    verbs: [get, list, watch, create, update, patch, delete, operate]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [get, list, watch]
---
# Bind it in a tenant's own namespace, and only where config/admission.yaml is in force.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hostleased-tenant
rules:
  - apiGroups: [osac.openshift.io]
    resources: [hostleases, baremetalinstances]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [get, list, watch]
