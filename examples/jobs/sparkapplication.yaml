# The driver starts only if its executors would fit too, and their room is held until it creates them.
#
#   berth simulate examples/jobs/cluster.yaml examples/jobs/sparkapplication.yaml
#   berth simulate examples/jobs/cluster.yaml examples/jobs/sparkapplication.yaml --remove-node gpu-4
apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata: {name: etl}
spec:
  type: Scala
  mode: cluster
  sparkVersion: 4.0.0
  image: spark:4.0.0
  mainApplicationFile: local:///opt/etl.jar
  driver: {schedulerName: berth, cores: 1, memory: 2g}
  executor: {schedulerName: berth, instances: 4, cores: 24, memory: 128g}
