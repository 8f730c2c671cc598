# Two generators in one set. When one placement matches nothing, the other's applications carry on.
apiVersion: argoproj.io/v1alpha1
kind: ApplicationSet
metadata:
  name: infra
  namespace: argocd
spec:
  goTemplate: true
  generators:
    - clusterDecisionResource:
        configMapRef: berth-placement
        name: infra-dev
        requeueAfterSeconds: 30
        values: {env: dev}
    - clusterDecisionResource:
        configMapRef: berth-placement
        name: infra-prod
        requeueAfterSeconds: 30
        values: {env: prod}
  template:
    metadata:
      name: 'infra-{{ .values.env }}-{{ .name }}'
    spec:
      project: default
      source:
        repoURL: https://git.example.com/infra.git
        targetRevision: HEAD
        path: chart
        helm:
          parameters:
            # A placement without a workload gives 0.
            - name: replicas
              value: '{{ if eq .replicas "0" }}1{{ else }}{{ .replicas }}{{ end }}'
      destination:
        server: '{{ .server }}'
        namespace: infra
      syncPolicy:
        automated: {prune: true}
        syncOptions: [CreateNamespace=true]
