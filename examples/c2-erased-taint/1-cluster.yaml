# An administrator taints a node, and a controller erases the taint. Berth honours the taint
# while it is there, records who added and removed it, and warns that it vanished.
#
#   cd examples/c2-erased-taint
#   berth simulate 1-cluster.yaml --then 2-tainted.yaml --then 3-erased.yaml --events
apiVersion: v1
kind: Node
metadata:
  name: master-0
  labels: {kubernetes.io/hostname: master-0}
status:
  allocatable: {cpu: "8", memory: 32Gi, pods: "110"}
