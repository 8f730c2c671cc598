# Two Jobs of two pods, each Job in a rack of its own, and a launcher that is created once they are ready.
#
#   berth simulate examples/jobs/cluster.yaml examples/jobs/jobset.yaml
#   berth simulate examples/jobs/cluster.yaml examples/jobs/jobset.yaml --remove-node gpu-4
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata: {name: pretrain}
spec:
  replicatedJobs:
  - name: slice
    replicas: 2
    template:
      metadata:
        annotations: {alpha.jobset.sigs.k8s.io/exclusive-topology: rack}
      spec:
        parallelism: 2
        completions: 2
        template:
          spec:
            schedulerName: berth
            containers:
            - name: main
              image: registry.k8s.io/pause:3.10
              resources:
                limits: {nvidia.com/gpu: 8}
  - name: launcher
    dependsOn: [{name: slice, status: Ready}]
    template:
      spec:
        template:
          spec:
            schedulerName: berth
            containers:
            - name: main
              image: registry.k8s.io/pause:3.10
              resources:
                requests: {cpu: '1'}
