# Several tolerations share a key, and each counts, in any order. Both pods may use nodes etl
# and ml, and neither may use web.
#
#   berth explain -f examples/c3-shared-toleration-key.yaml
apiVersion: v1
kind: Node
metadata:
  name: etl
  labels: {kubernetes.io/hostname: etl}
spec:
  taints:
    - {key: dedicated, value: etl, effect: NoSchedule}
status:
  allocatable: {cpu: "8", memory: 32Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: ml
  labels: {kubernetes.io/hostname: ml}
spec:
  taints:
    - {key: dedicated, value: ml, effect: NoSchedule}
status:
  allocatable: {cpu: "8", memory: 32Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: web
  labels: {kubernetes.io/hostname: web}
spec:
  taints:
    - {key: dedicated, value: web, effect: NoSchedule}
status:
  allocatable: {cpu: "8", memory: 32Gi, pods: "110"}
---
apiVersion: v1
kind: Pod
metadata: {name: etl-then-ml}
spec:
  schedulerName: berth
  tolerations:
    - {key: dedicated, value: etl, effect: NoSchedule}
    - {key: dedicated, value: ml, effect: NoSchedule}
  containers:
    - name: main
      image: registry.k8s.io/pause:3.10
      resources:
        requests: {cpu: "6"}
---
apiVersion: v1
kind: Pod
metadata: {name: ml-then-etl}
spec:
  schedulerName: berth
  tolerations:
    - {key: dedicated, value: ml, effect: NoSchedule}
    - {key: dedicated, value: etl, effect: NoSchedule}
  containers:
    - name: main
      image: registry.k8s.io/pause:3.10
      resources:
        requests: {cpu: "6"}
