# Prometheus rules for Berth. Scrape the core's /metrics and each shim's, in jobs whose names start with "berth".
groups:
  - name: berth
    rules:
      - alert: BerthSchedulingStalled
        expr: berth_backlog_updates > 0 and increase(berth_engine_passes_total[3m]) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Scheduling has stalled in {{ $labels.cluster }}
          description: Updates wait and the engine does not turn. Save /debug/fullstatedump, then restart the core.
      - alert: BerthBindingStalled
        expr: >-
          sum by (cluster) (min_over_time(berth_pods{phase=~"Binding|Retrying"}[5m])) > 0
          and sum by (cluster) (increase(berth_binds_total{outcome="bound"}[5m])) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Pods get nodes in {{ $labels.cluster }}, and none is bound
          description: Look at FailedBinding events, volumes that do not provision, and the shim's log.
      - alert: BerthClusterNotScheduled
        # A former leader's core keeps the cluster as disconnected, so any one core that has it will do.
        expr: >-
          max by (cluster) (berth_cluster_connected * on (instance, cluster) min by (instance, cluster) (berth_cluster_state_complete)) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Nothing schedules {{ $labels.cluster }}
          description: Its shim is disconnected, or has not finished sending the cluster's state. If it is retired, run berth forget.
      - alert: BerthDown
        expr: up{job=~"berth.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Berth at {{ $labels.instance }} does not answer
      - alert: BerthNotReady
        expr: berth_shim_ready == 0 or berth_hub_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Berth at {{ $labels.instance }} cannot read, write or reach its core
          description: Its /readyz and its log say why. berth check names the rights that it lacks.
      - alert: BerthNoLeader
        expr: max by (job) (berth_shim_leader) == 0 unless min by (job) (berth_shim_shadow) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No shim of {{ $labels.job }} holds the Lease
      - alert: BerthDecisionsSlow
        expr: histogram_quantile(0.99, sum by (cluster, le) (rate(berth_decision_seconds_bucket[5m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Updates take over a second to be scheduled in {{ $labels.cluster }}
      - alert: BerthBindsRefused
        expr: >-
          sum by (cluster) (rate(berth_binds_total{outcome="refused"}[10m]))
          > 0.1 * sum by (cluster) (rate(berth_binds_total[10m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The API server of {{ $labels.cluster }} refuses over a tenth of binds
      - alert: BerthPodsRejected
        expr: berth_waiting_pods{reason=~"Rejected|Unsupported"} > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Pods in {{ $labels.cluster }} are {{ $labels.reason }}, and waiting will not help them
      - alert: BerthEventsDropped
        expr: rate(berth_shim_events_dropped_total[10m]) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: The shim at {{ $labels.instance }} drops Kubernetes events
