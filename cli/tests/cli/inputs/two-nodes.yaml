apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata: {name: cpu-1, labels: {pool: cpu}}
    status: {allocatable: {cpu: "4", memory: 16Gi, pods: "110"}}
  - apiVersion: v1
    kind: Node
    metadata: {name: gpu-1, labels: {pool: gpu}}
    spec: {taints: [{key: gpu, value: a100, effect: NoSchedule}]}
    status: {allocatable: {cpu: "32", memory: 256Gi, pods: "110", nvidia.com/gpu: "8"}}
  - apiVersion: v1
    kind: Pod
    metadata: {name: web, namespace: shop, labels: {applicationId: storefront}}
    spec: {containers: [{name: c, resources: {requests: {cpu: 1500m, memory: 1Gi}}}]}
  - apiVersion: v1
    kind: Pod
    metadata: {name: huge, namespace: lab, labels: {applicationId: study}}
    spec: {containers: [{name: c, resources: {requests: {cpu: "64"}}}]}
