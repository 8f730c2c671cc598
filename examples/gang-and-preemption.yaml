# Three GPU nodes run low-priority pods. The gang `train` needs two whole nodes and evicts only what
# it must. The gang `giant` needs four, so none of it starts and nothing is evicted for it.
#
#   berth simulate examples/gang-and-preemption.yaml
apiVersion: v1
kind: Node
metadata:
  name: gpu-1
  labels: {kubernetes.io/hostname: gpu-1}
status:
  allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8", pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-2
  labels: {kubernetes.io/hostname: gpu-2}
status:
  allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8", pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-3
  labels: {kubernetes.io/hostname: gpu-3}
status:
  allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8", pods: "110"}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: spare}
value: 10
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: urgent}
value: 1000
---
apiVersion: v1
kind: Namespace
metadata: {name: lab}
---
apiVersion: v1
kind: Namespace
metadata: {name: research}
---
apiVersion: v1
kind: Pod
metadata: {name: notebook-1, namespace: lab}
spec:
  schedulerName: berth
  nodeName: gpu-1
  priorityClassName: spare
  containers:
    - name: main
      image: registry.k8s.io/pause:3.10
      resources:
        limits: {nvidia.com/gpu: "2"}
---
apiVersion: v1
kind: Pod
metadata: {name: notebook-2, namespace: lab}
spec:
  schedulerName: berth
  nodeName: gpu-2
  priorityClassName: spare
  containers:
    - name: main
      image: registry.k8s.io/pause:3.10
      resources:
        limits: {nvidia.com/gpu: "2"}
---
apiVersion: v1
kind: Pod
metadata: {name: notebook-3, namespace: lab}
spec:
  schedulerName: berth
  nodeName: gpu-3
  priorityClassName: spare
  containers:
    - name: main
      image: registry.k8s.io/pause:3.10
      resources:
        limits: {nvidia.com/gpu: "4"}
---
apiVersion: v1
kind: Pod
metadata: {name: notebook-4, namespace: lab}
spec:
  schedulerName: berth
  nodeName: gpu-3
  priorityClassName: spare
  containers:
    - name: main
      image: registry.k8s.io/pause:3.10
      resources:
        limits: {nvidia.com/gpu: "4"}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: train, namespace: research}
spec: {minMember: 2}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train, namespace: research}
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: train}
    spec:
      schedulerName: berth
      restartPolicy: Never
      priorityClassName: urgent
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {nvidia.com/gpu: "8"}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: giant, namespace: research}
spec: {minMember: 4}
---
apiVersion: batch/v1
kind: Job
metadata: {name: giant, namespace: research}
spec:
  parallelism: 4
  completions: 4
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: giant}
    spec:
      schedulerName: berth
      restartPolicy: Never
      priorityClassName: urgent
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {nvidia.com/gpu: "8"}
