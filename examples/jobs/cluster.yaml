# Four nodes of 8 GPUs in two racks. Each job in this folder needs all four, and starts no pod with three.
apiVersion: v1
kind: Node
metadata:
  name: gpu-1
  labels: {kubernetes.io/hostname: gpu-1, rack: a}
status:
  allocatable: {cpu: '32', memory: 256Gi, pods: '110', nvidia.com/gpu: '8'}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-2
  labels: {kubernetes.io/hostname: gpu-2, rack: b}
status:
  allocatable: {cpu: '32', memory: 256Gi, pods: '110', nvidia.com/gpu: '8'}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-3
  labels: {kubernetes.io/hostname: gpu-3, rack: a}
status:
  allocatable: {cpu: '32', memory: 256Gi, pods: '110', nvidia.com/gpu: '8'}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-4
  labels: {kubernetes.io/hostname: gpu-4, rack: b}
status:
  allocatable: {cpu: '32', memory: 256Gi, pods: '110', nvidia.com/gpu: '8'}
