# A controller writes its own list of taints over the node's.
apiVersion: v1
kind: Node
metadata:
  name: master-0
  labels: {kubernetes.io/hostname: master-0}
  managedFields:
    - manager: nodelink-controller
      operation: Update
      fieldsV1: {"f:spec": {"f:taints": {}}}
spec:
  taints:
    - {key: machine.example.com/managed, effect: PreferNoSchedule}
status:
  allocatable: {cpu: "8", memory: 32Gi, pods: "110"}
