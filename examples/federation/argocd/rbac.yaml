# Lets the ApplicationSet controller list Placements.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-placement-reader
  namespace: argocd
rules:
  - apiGroups: [berth.dev]
    resources: [placements]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-placement-reader
  namespace: argocd
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-placement-reader}
subjects:
  - {kind: ServiceAccount, name: argocd-applicationset-controller, namespace: argocd}
