# A pod does not tolerate the only node's taint. Its event has the reason and the action that
# the API server requires, so its owner learns why it waits.
#
#   berth simulate examples/c1-untolerated-taint.yaml --events
apiVersion: v1
kind: Node
metadata:
  name: worker-1
  labels: {kubernetes.io/hostname: worker-1}
spec:
  taints:
    - {key: dedicated, value: database, effect: NoSchedule}
status:
  allocatable: {cpu: "8", memory: 32Gi, pods: "110"}
---
apiVersion: v1
kind: Pod
metadata: {name: report}
spec:
  schedulerName: berth
  containers:
    - name: main
      image: registry.k8s.io/pause:3.10
      resources:
        requests: {cpu: "1"}
