# A model server whose workers are created only once their leader is ready.
#
#   berth simulate examples/jobs/cluster.yaml examples/jobs/leaderworkerset.yaml
#   berth simulate examples/jobs/cluster.yaml examples/jobs/leaderworkerset.yaml --remove-node gpu-4
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata: {name: llm}
spec:
  replicas: 1
  startupPolicy: LeaderReady
  leaderWorkerTemplate:
    size: 4
    workerTemplate:
      spec:
        schedulerName: berth
        containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {nvidia.com/gpu: 8}
