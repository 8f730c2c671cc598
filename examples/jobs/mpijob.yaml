# Four workers, and a launcher that is created once they are ready.
#
#   berth simulate examples/jobs/cluster.yaml examples/jobs/mpijob.yaml
#   berth simulate examples/jobs/cluster.yaml examples/jobs/mpijob.yaml --remove-node gpu-4
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata: {name: allreduce}
spec:
  launcherCreationPolicy: WaitForWorkersReady
  mpiReplicaSpecs:
    Launcher:
      template:
        spec:
          schedulerName: berth
          containers:
          - name: main
            image: registry.k8s.io/pause:3.10
            resources:
              requests: {cpu: '1'}
    Worker:
      replicas: 4
      template:
        spec:
          schedulerName: berth
          containers:
          - name: main
            image: registry.k8s.io/pause:3.10
            resources:
              limits: {nvidia.com/gpu: 8}
