# Tells Argo CD's cluster-decision generator how to read a Placement.
apiVersion: v1
kind: ConfigMap
metadata:
  name: berth-placement
  namespace: argocd
data:
  apiVersion: berth.dev/v1alpha1
  kind: placements
  statusListKey: decisions
  matchKey: clusterName
