# Four teams share eight GPU nodes and four CPU nodes under a queue file. Pods wait for a queue's
# max, for a gang's missing members, for a mistyped node selector and for a queue that does not exist.
#
#   berth simulate examples/shared-gpus.yaml --serve
apiVersion: v1
kind: ConfigMap
metadata: {name: berth-configs, namespace: default}
data:
  queues.yaml: |
    partitions:
      - name: default
        placementrules: [{name: provided}]
        nodesortpolicy: {type: binpacking}
        queues:
          - name: root
            submitacl: '*'
            queues:
              - name: research
                resources:
                  guaranteed: {nvidia.com/gpu: 32}
                  max: {nvidia.com/gpu: 48}
                queues:
                  - name: language
                    resources: {guaranteed: {nvidia.com/gpu: 24}}
                  - name: vision
                    resources: {guaranteed: {nvidia.com/gpu: 8}, max: {nvidia.com/gpu: 12}}
              - name: serving
                resources:
                  guaranteed: {nvidia.com/gpu: 16, vcore: 128}
              - name: analytics
                resources:
                  guaranteed: {vcore: 64, memory: 256Gi}
                  max: {vcore: 160, memory: 1Ti}
---
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata: {name: gpu-1, labels: {accelerator: h100}}
    spec: &tainted
      taints: [{key: nvidia.com/gpu, effect: NoSchedule}]
    status: &gpu
      allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8", pods: "110"}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-2, labels: {accelerator: h100}}, spec: *tainted, status: *gpu}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-3, labels: {accelerator: h100}}, spec: *tainted, status: *gpu}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-4, labels: {accelerator: h100}}, spec: *tainted, status: *gpu}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-5, labels: {accelerator: h100}}, spec: *tainted, status: *gpu}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-6, labels: {accelerator: h100}}, spec: *tainted, status: *gpu}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-7, labels: {accelerator: h100}}, spec: *tainted, status: *gpu}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-8, labels: {accelerator: h100}}, spec: *tainted, status: *gpu}
  - apiVersion: v1
    kind: Node
    metadata: {name: cpu-1}
    status: &cpu
      allocatable: {cpu: "48", memory: 192Gi, pods: "110"}
  - {apiVersion: v1, kind: Node, metadata: {name: cpu-2}, status: *cpu}
  - {apiVersion: v1, kind: Node, metadata: {name: cpu-3}, status: *cpu}
  - {apiVersion: v1, kind: Node, metadata: {name: cpu-4}, status: *cpu}
---
apiVersion: batch/v1
kind: Job
metadata: {name: pretrain, namespace: language}
spec:
  parallelism: 4
  template:
    metadata:
      labels: {applicationId: pretrain, queue: root.research.language, scheduling.x-k8s.io/pod-group: pretrain}
    spec:
      schedulerName: berth
      restartPolicy: Never
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {cpu: "48", memory: 384Gi, nvidia.com/gpu: "8"}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: pretrain, namespace: language}
spec: {minMember: 4}
---
apiVersion: batch/v1
kind: Job
metadata: {name: evaluate, namespace: language}
spec:
  parallelism: 2
  template:
    metadata:
      labels: {applicationId: evaluate, queue: root.research.language, scheduling.x-k8s.io/pod-group: evaluate}
    spec:
      schedulerName: berth
      restartPolicy: Never
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {cpu: "8", memory: 64Gi, nvidia.com/gpu: "1"}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: evaluate, namespace: language}
spec: {minMember: 4}
---
apiVersion: batch/v1
kind: Job
metadata: {name: sweep, namespace: vision}
spec:
  parallelism: 20
  template:
    metadata:
      labels: {applicationId: sweep, queue: root.research.vision}
    spec:
      schedulerName: berth
      restartPolicy: Never
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {cpu: "6", memory: 48Gi, nvidia.com/gpu: "1"}
---
apiVersion: batch/v1
kind: Job
metadata: {name: chat, namespace: serving}
spec:
  parallelism: 10
  template:
    metadata:
      labels: {applicationId: chat, queue: root.serving}
    spec:
      schedulerName: berth
      restartPolicy: Never
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {cpu: "6", memory: 32Gi, nvidia.com/gpu: "1"}
---
apiVersion: batch/v1
kind: Job
metadata: {name: embed, namespace: serving}
spec:
  parallelism: 3
  template:
    metadata:
      labels: {applicationId: embed, queue: root.serving}
    spec:
      schedulerName: berth
      restartPolicy: Never
      nodeSelector: {accelerator: H100}
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
---
apiVersion: batch/v1
kind: Job
metadata: {name: nightly, namespace: analytics}
spec:
  parallelism: 52
  template:
    metadata:
      labels: {applicationId: nightly, queue: root.analytics}
    spec:
      schedulerName: berth
      restartPolicy: Never
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {cpu: "4", memory: 12Gi}
---
apiVersion: batch/v1
kind: Job
metadata: {name: notebook, namespace: intern}
spec:
  parallelism: 1
  template:
    metadata:
      labels: {applicationId: notebook, queue: root.sandbox}
    spec:
      schedulerName: berth
      restartPolicy: Never
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {cpu: "2", memory: 8Gi}
