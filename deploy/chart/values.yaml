# See docs/operations.md.

# all-in-one: the core and the shim in one process (`berth run`).
# apart: a Deployment each, for a warm standby or for one core that serves many clusters.
layout: all-in-one

image:
  # No image is published: build one with scripts/image, and push it to a registry of yours.
  repository: berth
  # Empty takes the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The name under which the core knows this cluster, and the labels that Placements select.
clusterId: mycluster
clusterLabels: {}

# The values of spec.schedulerName that Berth answers to. Each is a DNS name, in lower case.
schedulerNames: [berth]

# Judge another scheduler's decisions and write nothing. The role is then read-only.
shadow: false

# The text of queues.yaml, kept in the ConfigMap berth-configs. Empty leaves that ConfigMap to you.
queues: ""

# Whether Berth may evict pods, and whether it may create pods that stand in for absent members
# of a gang. Turning either off also takes its permission away; deleting pods goes with both.
eviction: true
placeholders: true

# Keep a ConfigMap berth-status in each namespace that has pods of Berth's, from which its users
# learn their places in line and their quota. Turning it off also takes that permission away.
namespaceStatus: true

# Have the API server rank Berth's requests as it does kube-scheduler's. Without this they share
# a level with every service account, and Lease renewals queue behind binds.
flowSchemas: true

# Listen on IPv6 as well as IPv4. Needed where pods' first address is IPv6.
ipv6: false

allInOne:
  # A second replica is a standby, whose core (and so its dashboard) is empty until it leads.
  # With a hub or member clusters, use layout `apart` for a standby.
  replicas: 1
  extraArgs: []
  resources:
    requests: {cpu: 500m, memory: 512Mi}

core:
  # With layout `apart`: the gRPC URL of a core that runs elsewhere, in place of one here.
  url: ""
  serviceType: ClusterIP
  extraArgs: []
  resources:
    requests: {cpu: 500m, memory: 256Mi}

shim:
  # With layout `apart`: false for a cluster that only hosts the core or the hub.
  enabled: true
  replicas: 2
  extraArgs: []
  resources:
    requests: {cpu: 250m, memory: 256Mi}

hub:
  # Needs the CRD: `berth crds | kubectl apply -f -`.
  enabled: false
  replicas: 2
  extraArgs: []
  resources:
    requests: {cpu: 50m, memory: 64Mi}

identity:
  # An admission policy that keeps tenants from naming other users and from forging Berth's records.
  policy: true
  # Regular expressions for the users and groups, such as operators, who may do both.
  # The policy sees no custom resource, so a trusted operator that copies a tenant's pod template
  # passes on whatever user or charge the tenant wrote there. List only one that removes them.
  trustedUsers: []
  trustedGroups: []

webhook:
  enabled: false
  # The port of its pods, which the API server must be able to reach.
  port: 9089
  # Regular expressions for the namespaces whose pods go to Berth in place of the default scheduler.
  routeNamespaces: []
  # Added to identity.trustedUsers.
  trustedUsers: []
  # Namespaces that it never sees, besides kube-system and Berth's. List those of the network plugin
  # and of whatever else its own pods need in order to run. The identity policy still checks them.
  exemptNamespaces: []
  replicas: 2
  extraArgs: []
  resources:
    requests: {cpu: 50m, memory: 64Mi}

tls:
  # helm: the chart makes an authority and keeps it. Certificates last five years, and an upgrade
  # renews those that are over a year old.
  # cert-manager: it makes an authority and renews the certificates.
  # existing: you supply the Secrets.
  source: helm
  # More DNS names for the core's certificate, by which other clusters reach it.
  coreNames: []
  # The ids of other clusters whose shims need a certificate for this core.
  memberClusters: []
  # With source `existing` and the webhook on: the PEM of the authority that signed its certificate.
  webhookAuthority: ""

# A Secret whose key `token` is the bearer token of the dashboard, REST and metrics.
# Empty has the chart make one.
httpTokenSecret: ""

# For every pod of the chart.
log: info
env: []
# Null has the chart make a class that no user's pod outranks, and that evicts none.
priorityClassName: null
nodeSelector: {}
tolerations: []
podAnnotations: {}
