# A master and three workers. Kueue's annotation puts each two consecutive workers in one rack.
#
#   berth simulate examples/jobs/cluster.yaml examples/jobs/pytorchjob.yaml
#   berth simulate examples/jobs/cluster.yaml examples/jobs/pytorchjob.yaml --remove-node gpu-4
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: finetune}
spec:
  pytorchReplicaSpecs:
    Master:
      template:
        spec:
          schedulerName: berth
          containers:
          - name: pytorch
            image: registry.k8s.io/pause:3.10
            resources:
              limits: {nvidia.com/gpu: 8}
    Worker:
      replicas: 3
      template:
        metadata:
          annotations:
            kueue.x-k8s.io/podset-slice-required-topology: rack
            kueue.x-k8s.io/podset-slice-size: '2'
        spec:
          schedulerName: berth
          containers:
          - name: pytorch
            image: registry.k8s.io/pause:3.10
            resources:
              limits: {nvidia.com/gpu: 8}
