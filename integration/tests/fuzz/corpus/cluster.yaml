apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Namespace
    metadata:
      name: team
      labels: {tier: gold}
      annotations:
        yunikorn.apache.org/namespace.quota: '{"cpu": "64", "memory": "100G"}'
        yunikorn.apache.org/namespace.guaranteed: '{"cpu": "1500m"}'
        yunikorn.apache.org/namespace.maxApps: "9"
  - apiVersion: v1
    kind: Node
    metadata: {name: n1, labels: {kubernetes.io/hostname: n1, topology.kubernetes.io/zone: a, rank: "3"}}
    status: {allocatable: {cpu: "8", memory: 32Gi, pods: "20", nvidia.com/gpu: "2"}}
  - apiVersion: v1
    kind: Node
    metadata: {name: n2, labels: {kubernetes.io/hostname: n2, topology.kubernetes.io/zone: b, rank: "9"}}
    spec: {unschedulable: false, taints: [{key: spot, value: "yes", effect: NoSchedule}]}
    status: {allocatable: {cpu: 3500m, memory: 1.5e10, pods: 20}}
  - {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 1000, globalDefault: false}
  - apiVersion: storage.k8s.io/v1
    kind: StorageClass
    metadata: {name: fast, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
    provisioner: disk.example
    volumeBindingMode: WaitForFirstConsumer
    allowedTopologies: [{matchLabelExpressions: [{key: topology.kubernetes.io/zone, values: [a, b]}]}]
  - {apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: disk.example}, spec: {storageCapacity: true}}
  - apiVersion: storage.k8s.io/v1
    kind: CSIStorageCapacity
    metadata: {name: pool, namespace: team}
    storageClassName: fast
    nodeTopology: {matchLabels: {topology.kubernetes.io/zone: a}}
    capacity: 1Ti
  - apiVersion: storage.k8s.io/v1
    kind: CSINode
    metadata: {name: n1}
    spec: {drivers: [{name: disk.example, nodeID: n1, allocatable: {count: 2}}]}
  - apiVersion: v1
    kind: PersistentVolume
    metadata: {name: disk}
    spec:
      storageClassName: fast
      capacity: {storage: 10Gi}
      accessModes: [ReadWriteOnce]
      csi: {driver: disk.example, volumeHandle: h1}
      nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: rank, operator: Exists}]}]}}
    status: {phase: Available}
  - apiVersion: policy/v1
    kind: PodDisruptionBudget
    metadata: {name: keep, namespace: team}
    spec: {maxUnavailable: 50%, selector: {matchLabels: {app: old}}}
  - apiVersion: v1
    kind: Pod
    metadata: {name: old, namespace: team, labels: {app: old}, creationTimestamp: "2024-01-01T00:00:00Z"}
    spec:
      nodeName: n1
      priority: -5
      containers: [{name: c, ports: [{containerPort: 80, hostPort: 80}], resources: {limits: {nvidia.com/gpu: 2}}}]
    status: {phase: Running, startTime: "2024-01-01T00:00:05Z"}
  - apiVersion: v1
    kind: Pod
    metadata: {name: urgent, namespace: team}
    spec:
      priorityClassName: high
      overhead: {cpu: 100m}
      initContainers: [{name: side, restartPolicy: Always, resources: {requests: {cpu: 250m}}}]
      containers: [{name: c, resources: {requests: {cpu: "1", memory: 1Gi}, limits: {nvidia.com/gpu: 1}}}]
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: rank, operator: Lt, values: ["5"]}]
              - matchFields: [{key: metadata.name, operator: In, values: [n2]}]
          preferredDuringSchedulingIgnoredDuringExecution:
            - {weight: 10, preference: {matchExpressions: [{key: rank, operator: NotIn, values: ["9"]}]}}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web, namespace: team}
    spec:
      replicas: 3
      selector: {matchLabels: {app: web}}
      template:
        metadata: {labels: {app: web}}
        spec:
          tolerations: [{key: spot, operator: Equal, value: "yes", effect: NoSchedule}]
          containers: [{name: c, resources: {requests: {cpu: 500m}}}]
          topologySpreadConstraints:
            - {maxSkew: 1, minDomains: 2, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {}, matchLabelKeys: [app]}
          affinity:
            podAntiAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}, namespaceSelector: {matchLabels: {tier: gold}}}
  - apiVersion: apps/v1
    kind: StatefulSet
    metadata: {name: db, namespace: team}
    spec:
      replicas: 2
      selector: {matchLabels: {app: db}}
      template: {metadata: {labels: {app: db}}, spec: {containers: [{name: c}]}}
      volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 5Gi}}}}]
  - apiVersion: apps/v1
    kind: DaemonSet
    metadata: {name: agent, namespace: team}
    spec:
      selector: {matchLabels: {app: agent}}
      template: {metadata: {labels: {app: agent}}, spec: {containers: [{name: c}], tolerations: [{operator: Exists}]}}
  - {apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {name: train, namespace: team}, spec: {minMember: 2, scheduleTimeoutSeconds: 10}}
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: train, namespace: team}
    spec:
      parallelism: 2
      completions: 2
      template:
        metadata:
          labels: {scheduling.x-k8s.io/pod-group: train}
          annotations: {berth.dev/gang-topology-required: topology.kubernetes.io/zone}
        spec: {containers: [{name: c, resources: {requests: {cpu: "1"}}}]}
