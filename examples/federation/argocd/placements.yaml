# Argo CD reads only its own namespace. A cluster's --cluster-id must be its name in Argo CD.
apiVersion: berth.dev/v1alpha1
kind: Placement
metadata: {name: infra-dev, namespace: argocd}
spec:
  clusterSelector:
    matchLabels: {env: dev}
---
apiVersion: berth.dev/v1alpha1
kind: Placement
metadata: {name: infra-prod, namespace: argocd}
spec:
  clusterSelector:
    matchLabels: {env: prod}
  failoverSeconds: 300
  workload:
    replicas: 3
    template:
      metadata:
        labels: {app: infra}
      spec:
        containers:
          - name: main
            resources:
              requests: {cpu: "1"}
