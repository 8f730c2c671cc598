# berth load --scenario examples/load/scenario.yaml
nodes:
  - count: 60
    capacity: {cpu: 32, memory: 256Gi}
    labels: {pool: general}
  - count: 20
    capacity: {cpu: 96, memory: 1Ti, gpus: 8}
    labels: {pool: gpu}
    taints: [gpu]

queues:
  research: {max: {gpus: 128}}

jobs:
  # Services that run before the clock starts.
  - {stage: running, asks: 300, jobSize: 30, request: {cpu: 2, memory: 4Gi}, queue: services, apart: host}
  # Five training jobs of 32 GPUs. The quota admits four.
  - asks: 20
    jobSize: 4
    gang: true
    request: {cpu: 64, memory: 512Gi, gpus: 8}
    queue: research.training
    nodeSelector: {pool: gpu}
    tolerations: [gpu]
  - {asks: 1000, request: {cpu: 500m, memory: 1Gi}, queue: batch, nodeSelector: {pool: general}, spread: zone}
