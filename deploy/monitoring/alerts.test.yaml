# Run by `promtool test rules`. In each test one cluster is at fault and the others only look alike.
rule_files: [alerts.yaml]
tests:
  - name: an engine that stands still has stalled, and an idle or a busy one has not
    interval: 1m
    input_series:
      - {series: 'berth_backlog_updates{cluster="stuck"}', values: 9x10}
      - {series: 'berth_engine_passes_total{cluster="stuck"}', values: 7x10}
      - {series: 'berth_backlog_updates{cluster="idle"}', values: 0x10}
      - {series: 'berth_engine_passes_total{cluster="idle"}', values: 7x10}
      - {series: 'berth_backlog_updates{cluster="busy"}', values: 9x10}
      - {series: 'berth_engine_passes_total{cluster="busy"}', values: 0+100x10}
    promql_expr_test:
      - expr: count by (alertname, cluster) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="BerthSchedulingStalled", cluster="stuck"}', value: 1}]
  - name: binds that never finish have stalled
    interval: 1m
    input_series:
      - {series: 'berth_pods{cluster="stuck", phase="Binding"}', values: 3x20}
      - {series: 'berth_binds_total{cluster="stuck", outcome="bound"}', values: 7x20}
      - {series: 'berth_pods{cluster="full", phase="Waiting"}', values: 3x20}
      - {series: 'berth_binds_total{cluster="full", outcome="bound"}', values: 7x20}
      - {series: 'berth_pods{cluster="busy", phase="Binding"}', values: 3x20}
      - {series: 'berth_binds_total{cluster="busy", outcome="bound"}', values: 0+9x20}
    promql_expr_test:
      - expr: count by (alertname, cluster) (ALERTS{alertstate="firing"})
        eval_time: 18m
        exp_samples: [{labels: '{alertname="BerthBindingStalled", cluster="stuck"}', value: 1}]
  - name: a cluster is scheduled while any one core has it whole
    interval: 1m
    input_series:
      - {series: 'berth_cluster_connected{cluster="lost", instance="a"}', values: 0x10}
      - {series: 'berth_cluster_state_complete{cluster="lost", instance="a"}', values: 1x10}
      - {series: 'berth_cluster_connected{cluster="moved", instance="a"}', values: 0x10}
      - {series: 'berth_cluster_state_complete{cluster="moved", instance="a"}', values: 1x10}
      - {series: 'berth_cluster_connected{cluster="moved", instance="b"}', values: 1x10}
      - {series: 'berth_cluster_state_complete{cluster="moved", instance="b"}', values: 1x10}
    promql_expr_test:
      - expr: count by (alertname, cluster) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="BerthClusterNotScheduled", cluster="lost"}', value: 1}]
  - name: a shadow needs no leader
    interval: 1m
    input_series:
      - {series: 'berth_shim_leader{job="leaderless"}', values: 0x10}
      - {series: 'berth_shim_shadow{job="leaderless"}', values: 0x10}
      - {series: 'berth_shim_leader{job="shadow"}', values: 0x10}
      - {series: 'berth_shim_shadow{job="shadow"}', values: 1x10}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="BerthNoLeader", job="leaderless"}', value: 1}]
  - name: a shim that stays unready is at fault, and one that is starting is not
    interval: 1m
    input_series:
      - {series: 'berth_shim_ready{instance="locked-out"}', values: 1 1 0x10}
      - {series: 'berth_shim_ready{instance="starting"}', values: 1x4 0 0 1x4}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{alertname="BerthNotReady", instance="locked-out"}', value: 1}]
