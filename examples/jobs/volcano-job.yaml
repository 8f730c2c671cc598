# A Volcano Job. On a live cluster, Berth also gives its PodGroup the status that its controller waits for.
#
#   berth simulate examples/jobs/cluster.yaml examples/jobs/volcano-job.yaml
#   berth simulate examples/jobs/cluster.yaml examples/jobs/volcano-job.yaml --remove-node gpu-4
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: embed}
spec:
  schedulerName: berth
  tasks:
  - name: ps
    replicas: 1
    template:
      spec:
        containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: '4'}
  - name: worker
    replicas: 4
    dependsOn: {name: [ps]}
    template:
      spec:
        containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {nvidia.com/gpu: 8}
