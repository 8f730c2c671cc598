# Quota for each GPU model. No pod names a model. research gets four H100s and no A100, students get
# the A100s, and four H100s stay idle, since neither may use them. The queue retired is paused.
#
#   berth simulate examples/gpu-flavors.yaml
apiVersion: v1
kind: ConfigMap
metadata: {name: berth-configs}
data:
  queues.yaml: |
    partitions:
      - flavors:
          - {name: h100, resource: nvidia.com/gpu, nodeselector: {nvidia.com/gpu.product: H100}}
          - {name: a100, resource: nvidia.com/gpu, nodeselector: {nvidia.com/gpu.product: A100}}
        placementrules: [{name: tag, value: namespace}]
        queues:
          - name: root
            submitacl: '*'
            queues:
              - {name: research, resources: {max: {h100: 4, a100: 0}}}
              - {name: students, resources: {max: {h100: 0}}}
              - {name: retired, properties: {paused: "true"}}
---
apiVersion: v1
kind: Node
metadata: {name: h100-1, labels: {kubernetes.io/hostname: h100-1, nvidia.com/gpu.product: H100}}
status: {allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}}
---
apiVersion: v1
kind: Node
metadata: {name: a100-1, labels: {kubernetes.io/hostname: a100-1, nvidia.com/gpu.product: A100}}
status: {allocatable: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train, namespace: research}
spec:
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: "4"}}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: homework, namespace: students}
spec:
  parallelism: 3
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: "4"}}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: sweep, namespace: retired}
spec:
  parallelism: 1
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: "4"}}}]
