# The least that a Kubernetes pool needs, in its own namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tote
rules:
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [create, list, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [create, list, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  # kubectl asks with `get` over WebSockets, and with `create` otherwise.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
