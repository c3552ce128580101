rule_files: [../../envoy/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'tollgate_policy_digest{policy="p"}', values: "7x30"}
      - {series: 'tollgate_store_failures_total{policy="p", cause="timeout"}', values: "0x10 1+60x10"}
      - {series: 'tollgate_decisions_total{policy="p", limit="lost", outcome="attribute_missing"}', values: "0+90x30"}
      - {series: 'tollgate_decisions_total{policy="p", limit="lost", outcome="allowed"}', values: "0+10x30"}
      - {series: 'tollgate_decisions_total{policy="p", limit="tight", outcome="refused"}', values: "0+90x30"}
      - {series: 'tollgate_decisions_total{policy="p", limit="fine", outcome="refused"}', values: "0+10x30"}
      - {series: 'tollgate_decisions_total{policy="p", limit="fine", outcome="allowed"}', values: "0+90x30"}
      - {series: 'tollgate_store_latency_microseconds_bucket{policy="p", le="60000"}', values: "0+90x30"}
      - {series: 'tollgate_store_latency_microseconds_bucket{policy="p", le="300000"}', values: "0+100x30"}
      - {series: 'tollgate_store_latency_microseconds_bucket{policy="p", le="+Inf"}', values: "0+100x30"}
      - {series: 'tollgate_lost_charges_total{policy="p"}', values: "0x15 1x15"}
      - {series: 'tollgate_store_evictions_total{policy="p"}', values: "0x15 9x15"}
      - {series: 'tollgate_journal_dropped_total{policy="p", cause="memory"}', values: "0x15 4x15"}
      - {series: 'tollgate_unpriced_total{policy="p"}', values: "0x15 2x15"}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 9m, exp_samples: []}
      - expr: sum by (alertname, limit) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="TollgateStoreFailing"}', value: 1}
          - {labels: '{alertname="TollgateStoreSlow"}', value: 1}
          - {labels: '{alertname="TollgateLimitNotApplied", limit="lost"}', value: 1}
          - {labels: '{alertname="TollgateRefusingMost", limit="tight"}', value: 1}
          - {labels: '{alertname="TollgateChargesLost"}', value: 1}
          - {labels: '{alertname="TollgateCountersEvicted"}', value: 1}
          - {labels: '{alertname="TollgateJournalDropping"}', value: 1}
          - {labels: '{alertname="TollgateUnpriced"}', value: 1}
  - name: a limiter that has gone missing
    interval: 1m
    input_series:
      - {series: 'tollgate_policy_digest{policy="deleted", instance="a"}', values: "7x10 stale"}
      - {series: 'tollgate_policy_digest{policy="p", instance="kept"}', values: "7x40"}
      - {series: 'tollgate_policy_digest{policy="p", instance="dropped"}', values: "7x10 stale"}
      - {series: 'tollgate_policy_digest{policy="p", instance="scaled-down"}', values: "7x10 stale"}
      - {series: 'up{instance="kept"}', values: "1x40"}
      - {series: 'up{instance="dropped"}', values: "1x40"}
      - {series: 'up{instance="scaled-down"}', values: "1x10 stale"}
      - {series: 'tollgate_decisions_total{policy="bypassed", outcome="allowed"}', values: "0+90000x10 900000x30"}
      - {series: 'tollgate_decisions_total{policy="quiet", outcome="allowed"}', values: "0+9x10 90x30"}
      - {series: 'policy___p___tollgate_policy_digest{instance="unpatched"}', values: "_x10 7x30"}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 9m, exp_samples: []}
      - expr: sum by (alertname, policy, instance) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="TollgateMissing", policy="deleted"}', value: 1}
          - {labels: '{alertname="TollgateMissing", policy="p", instance="dropped"}', value: 1}
          - {labels: '{alertname="TollgateSeesNoRequests", policy="bypassed"}', value: 1}
          - {labels: '{alertname="TollgateMetricsUnlabelled", instance="unpatched"}', value: 1}
  - name: a limiter that was never loaded
    promql_expr_test:
      - expr: sum by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{alertname="TollgateMissing"}', value: 1}]
