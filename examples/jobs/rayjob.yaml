# A Ray cluster, and the submitter that is created once it is ready.
#
#   berth simulate examples/jobs/cluster.yaml examples/jobs/rayjob.yaml
#   berth simulate examples/jobs/cluster.yaml examples/jobs/rayjob.yaml --remove-node gpu-4
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: tune}
spec:
  entrypoint: python tune.py
  rayClusterSpec:
    headGroupSpec:
      template:
        spec:
          schedulerName: berth
          containers:
          - name: main
            image: registry.k8s.io/pause:3.10
            resources:
              requests: {cpu: '2'}
    workerGroupSpecs:
    - groupName: gpu
      replicas: 4
      template:
        spec:
          schedulerName: berth
          containers:
          - name: main
            image: registry.k8s.io/pause:3.10
            resources:
              limits: {nvidia.com/gpu: 8}
  submitterPodTemplate:
    spec:
      schedulerName: berth
      restartPolicy: Never
      containers:
      - name: main
        image: registry.k8s.io/pause:3.10
        resources:
          requests: {cpu: '1'}
