apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata: {name: n1, labels: {rack: r1}}
    status: {allocatable: {cpu: "8", memory: 32Gi, pods: "20"}}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: driver
      labels: {applicationId: spark-1, queue: root.a}
      annotations:
        yunikorn.apache.org/user.info: '{"user": "sue", "groups": ["dev"]}'
        yunikorn.apache.org/allow-preemption: "false"
        yunikorn.apache.org/schedulingPolicyParameters: placeholderTimeoutInSeconds=30 gangSchedulingStyle=Hard
        yunikorn.apache.org/task-group-name: driver
        yunikorn.apache.org/task-groups: >-
          [{"name": "driver", "minMember": 1, "minResource": {"cpu": "1", "memory": "1Gi"}},
           {"name": "executor", "minMember": 2, "minResource": {"cpu": 2}, "labels": {"role": "executor"},
            "nodeSelector": {"rack": "r1"}, "tolerations": [{"key": "spot", "operator": "Exists"}],
            "topologySpreadConstraints": [{"maxSkew": 2, "topologyKey": "rack", "whenUnsatisfiable": "ScheduleAnyway"}]}]
    spec: {containers: [{name: c, resources: {requests: {cpu: "1"}}}]}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: counted
      labels: {kueue.x-k8s.io/pod-group-name: pair}
      annotations: {kueue.x-k8s.io/pod-group-total-count: "1", kueue.x-k8s.io/podset-preferred-topology: rack}
    spec: {containers: [{name: c, resources: {requests: {cpu: "1"}}}]}
