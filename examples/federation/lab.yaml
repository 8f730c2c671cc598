# Sixteen GPUs are free, but no more than four on any node.
---
apiVersion: v1
kind: Node
metadata: {name: lab-1}
status:
  allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata: {name: lab-2}
status:
  allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata: {name: lab-3}
status:
  allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata: {name: lab-4}
status:
  allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: notebooks}
spec:
  selector:
    matchLabels: {app: notebooks}
  template:
    metadata:
      labels: {app: notebooks}
    spec:
      containers:
        - name: notebook
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {nvidia.com/gpu: 4}
