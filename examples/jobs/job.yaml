# A plain Job is a gang only if it says so.
#
#   berth simulate examples/jobs/cluster.yaml examples/jobs/job.yaml
#   berth simulate examples/jobs/cluster.yaml examples/jobs/job.yaml --remove-node gpu-4
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
  annotations: {berth.dev/gang: 'true'}
spec:
  parallelism: 4
  completions: 4
  completionMode: Indexed
  template:
    spec:
      schedulerName: berth
      restartPolicy: Never
      containers:
      - name: main
        image: registry.k8s.io/pause:3.10
        resources:
          limits: {nvidia.com/gpu: 8}
