partitions:
  - name: default
    preemption: {enabled: true, quotapreemptionenabled: true}
    nodesortpolicy: {type: binpacking, resourceweights: {vcore: 2.5, memory: 1}}
    placementrules:
      - name: provided
        create: true
        filter: {type: allow, users: ["s.*e|bob"], groups: [dev, ops]}
      - name: user
        create: true
        parent: {name: fixed, value: root.people}
        filter: {type: deny, users: [sue, bob]}
      - {name: tag, value: namespace, create: true}
    queues:
      - name: root
        submitacl: "*"
        properties: {preemption.priority: enabled, preemption.delay: 1ms}
        queues:
          - name: a
            submitacl: "sue,bob dev,ops"
            adminacl: " admins"
            maxapplications: 2
            resources:
              guaranteed: &small {vcore: 4000m, memory: 2Gi}
              max: {vcore: "8", memory: 16G, gpu: 4}
            properties:
              application.sort.policy: fair
              application.unschedasks.backoff: "2"
              application.unschedasks.backoff.delay: 1m30s
              quota.preemption.delay: 2s
            limits:
              - {limit: named, users: [sue], maxresources: *small, maxapplications: 1}
              - {limit: teams, groups: [dev], maxresources: {<<: *small, vcore: 3}}
              - {limit: others, users: ["*"], maxapplications: 2}
          - name: b
            resources: {guaranteed: {vcore: 2}}
            properties: {priority.policy: fence, priority.offset: "-5", preemption.minruntime: 1s}
          - name: people
            parent: true
            properties: {preemption.policy: fence, application.sort.priority: disabled}
            childtemplate:
              maxapplications: 3
              properties: {application.sort.policy: fifo}
              resources: {guaranteed: {vcore: 1}, max: {vcore: 6}}
