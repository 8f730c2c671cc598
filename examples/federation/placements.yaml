# Matches no cluster, and holds up no other placement.
apiVersion: berth.dev/v1alpha1
kind: Placement
metadata: {name: infra-staging, namespace: argocd}
spec:
  clusterSelector:
    matchLabels: {env: staging}
---
# Every production cluster, whatever its room.
apiVersion: berth.dev/v1alpha1
kind: Placement
metadata: {name: infra-prod, namespace: argocd}
spec:
  clusterSelector:
    matchLabels: {env: prod}
  failoverSeconds: 300
---
# A gang goes whole to one cluster.
apiVersion: berth.dev/v1alpha1
kind: Placement
metadata: {name: train, namespace: argocd}
spec:
  workload:
    replicas: 3
    gang: true
    template:
      metadata:
        labels: {app: train}
      spec:
        containers:
          - name: main
            image: registry.k8s.io/pause:3.10
            resources:
              limits: {nvidia.com/gpu: 8}
---
# Gets what the gang has left. By its totals, lab would seem to hold two more.
apiVersion: berth.dev/v1alpha1
kind: Placement
metadata: {name: serve, namespace: argocd}
spec:
  workload:
    replicas: 4
    division: Divided
    template:
      metadata:
        labels: {app: serve}
      spec:
        containers:
          - name: main
            image: registry.k8s.io/pause:3.10
            resources:
              limits: {nvidia.com/gpu: 8}
---
# A mistake is not an order to uninstall: the last list stands.
apiVersion: berth.dev/v1alpha1
kind: Placement
metadata: {name: typo, namespace: argocd}
spec:
  clusterSelector:
    matchLabel: {env: dev}
status:
  decisions: [{clusterName: lab}]
