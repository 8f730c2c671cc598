# Three clusters made of manifests, for `berth place --fleet`.
clusters:
  - name: east
    labels: {env: prod, region: us}
    manifests: [east.yaml]
  - name: west
    labels: {env: prod, region: eu}
    manifests: [west.yaml]
  - name: lab
    labels: {env: dev, region: eu}
    manifests: [lab.yaml]
