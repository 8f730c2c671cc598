# kubectl taint node master-0 role=master:NoSchedule. A pod arrives, and has to wait.
apiVersion: v1
kind: Node
metadata:
  name: master-0
  labels: {kubernetes.io/hostname: master-0}
  managedFields:
    - manager: kubectl-taint
      operation: Update
      fieldsV1: {"f:spec": {"f:taints": {}}}
spec:
  taints:
    - {key: role, value: master, effect: NoSchedule}
status:
  allocatable: {cpu: "8", memory: 32Gi, pods: "110"}
---
apiVersion: v1
kind: Pod
metadata: {name: batch}
spec:
  schedulerName: berth
  containers:
    - name: main
      image: registry.k8s.io/pause:3.10
      resources:
        requests: {cpu: "1"}
