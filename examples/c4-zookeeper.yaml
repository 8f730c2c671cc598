# "0/31 nodes are available". The pod's volume is in zone a and it selects pool data. The four
# nodes that satisfy both are leaving or not ready.
#
#   berth explain -f examples/c4-zookeeper.yaml
#   berth simulate examples/c4-zookeeper.yaml --drop-taint node.kubernetes.io/not-ready
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: zookeeper}
spec:
  replicas: 1
  serviceName: zookeeper
  selector:
    matchLabels: {app: zookeeper}
  template:
    metadata:
      labels: {app: zookeeper}
    spec:
      schedulerName: berth
      nodeSelector: {pool: data}
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: "1", memory: 2Gi}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: zookeeper-disk}
spec:
  capacity: {storage: 10Gi}
  accessModes: [ReadWriteOnce]
  claimRef: {namespace: default, name: data-zookeeper-0}
  csi: {driver: pd.csi.storage.gke.io, volumeHandle: zookeeper-disk}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: topology.kubernetes.io/zone, operator: In, values: [a]}
---
apiVersion: v1
kind: NodeList
items:
  # The only nodes of pool data in zone a.
  - metadata: {name: data-a-1, labels: {topology.kubernetes.io/zone: a, pool: data}}
    spec:
      taints: [{key: ToBeDeletedByClusterAutoscaler, value: "1700000100", effect: NoSchedule}]
    status: &size
      allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
  - metadata: {name: data-a-2, labels: {topology.kubernetes.io/zone: a, pool: data}}
    spec:
      taints: [{key: ToBeDeletedByClusterAutoscaler, value: "1700000460", effect: NoSchedule}]
    status: *size
  - metadata: {name: data-a-3, labels: {topology.kubernetes.io/zone: a, pool: data}}
    spec:
      taints: [{key: node.cloudprovider.kubernetes.io/uninitialized, value: "true", effect: NoSchedule}]
    status: *size
  - metadata: {name: data-a-4, labels: {topology.kubernetes.io/zone: a, pool: data}}
    spec:
      taints: [{key: node.kubernetes.io/not-ready, effect: NoSchedule}]
    status: *size
  # The right zone, and the wrong pool.
  - metadata: {name: web-a-1, labels: {topology.kubernetes.io/zone: a, pool: web}}
    status: *size
  - metadata: {name: web-a-2, labels: {topology.kubernetes.io/zone: a, pool: web}}
    status: *size
  - metadata: {name: web-a-3, labels: {topology.kubernetes.io/zone: a, pool: web}}
    status: *size
  - metadata: {name: web-a-4, labels: {topology.kubernetes.io/zone: a, pool: web}}
    status: *size
  - metadata: {name: web-a-5, labels: {topology.kubernetes.io/zone: a, pool: web}}
    status: *size
  - metadata: {name: web-a-6, labels: {topology.kubernetes.io/zone: a, pool: web}}
    status: *size
  - metadata: {name: web-a-7, labels: {topology.kubernetes.io/zone: a, pool: web}}
    status: *size
  - metadata: {name: web-a-8, labels: {topology.kubernetes.io/zone: a, pool: web}}
    status: *size
  - metadata: {name: web-a-9, labels: {topology.kubernetes.io/zone: a, pool: web}}
    status: *size
  # The right pool, and the wrong zones.
  - metadata: {name: data-b-1, labels: {topology.kubernetes.io/zone: b, pool: data}}
    status: *size
  - metadata: {name: data-b-2, labels: {topology.kubernetes.io/zone: b, pool: data}}
    status: *size
  - metadata: {name: data-b-3, labels: {topology.kubernetes.io/zone: b, pool: data}}
    status: *size
  - metadata: {name: data-b-4, labels: {topology.kubernetes.io/zone: b, pool: data}}
    status: *size
  - metadata: {name: data-b-5, labels: {topology.kubernetes.io/zone: b, pool: data}}
    status: *size
  - metadata: {name: data-b-6, labels: {topology.kubernetes.io/zone: b, pool: data}}
    status: *size
  - metadata: {name: data-b-7, labels: {topology.kubernetes.io/zone: b, pool: data}}
    status: *size
  - metadata: {name: data-b-8, labels: {topology.kubernetes.io/zone: b, pool: data}}
    status: *size
  - metadata: {name: data-b-9, labels: {topology.kubernetes.io/zone: b, pool: data}}
    status: *size
  - metadata: {name: data-c-1, labels: {topology.kubernetes.io/zone: c, pool: data}}
    status: *size
  - metadata: {name: data-c-2, labels: {topology.kubernetes.io/zone: c, pool: data}}
    status: *size
  - metadata: {name: data-c-3, labels: {topology.kubernetes.io/zone: c, pool: data}}
    status: *size
  - metadata: {name: data-c-4, labels: {topology.kubernetes.io/zone: c, pool: data}}
    status: *size
  - metadata: {name: data-c-5, labels: {topology.kubernetes.io/zone: c, pool: data}}
    status: *size
  - metadata: {name: data-c-6, labels: {topology.kubernetes.io/zone: c, pool: data}}
    status: *size
  - metadata: {name: data-c-7, labels: {topology.kubernetes.io/zone: c, pool: data}}
    status: *size
  - metadata: {name: data-c-8, labels: {topology.kubernetes.io/zone: c, pool: data}}
    status: *size
  - metadata: {name: data-c-9, labels: {topology.kubernetes.io/zone: c, pool: data}}
    status: *size
