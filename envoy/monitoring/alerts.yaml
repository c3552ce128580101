groups:
  - name: tollgate
    rules:
      - alert: TollgateMissing
        expr: >-
          absent(tollgate_policy_digest)
          or (group by (policy) (last_over_time(tollgate_policy_digest[1d])) unless on (policy) tollgate_policy_digest)
          or (group by (policy, instance) (last_over_time(tollgate_policy_digest[1d]))
          unless on (policy, instance) tollgate_policy_digest and on (instance) up == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Policy {{ $labels.policy }} is not loaded {{ $labels.instance }}, so requests may pass unlimited."
          description: Run `tollgate doctor --admin` on a proxy. If you removed the policy, silence this for a day.

      - alert: TollgateSeesNoRequests
        expr: >-
          sum by (policy) (rate(tollgate_decisions_total[1d])) > 1
          and sum by (policy) (rate(tollgate_decisions_total[5m])) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Policy {{ $labels.policy }} is busy as a rule, and has stopped deciding."
          description: Either its traffic has stopped, or that now passes by the filter.

      - alert: TollgateMetricsUnlabelled
        expr: group by (instance) ({__name__=~".+_tollgate_policy_digest"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has Tollgate's labels in its metrics' names, so no other alert covers it."
          description: Add the stats_tags that `render` wrote. In Kubernetes, `tollgate deploy` does that.

      - alert: TollgateStoreFailing
        expr: sum by (policy, cause) (rate(tollgate_store_failures_total[2m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "Policy {{ $labels.policy }} gets no verdicts: {{ $labels.cause }}."
          description: Requests get 503, or pass uncounted if on_store_failure is allow. Envoy's log has the details.

      - alert: TollgateChargesLost
        expr: sum by (policy) (increase(tollgate_lost_charges_total[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Policy {{ $labels.policy }} has lost charges, so a bill may be too low."
          description: Envoy's log has each counter and amount, on the lines with "lost a charge".

      - alert: TollgateUnpriced
        expr: sum by (policy) (increase(tollgate_unpriced_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Calls under policy {{ $labels.policy }} use something that has no price, so they are billed too low."
          description: The access log names the missing price after "unpriced=". Add it to the model in llm.models.

      - alert: TollgateJournalDropping
        expr: sum by (policy, cause) (increase(tollgate_journal_dropped_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The journal of policy {{ $labels.policy }} drops entries: {{ $labels.cause }}."
          description: Verdicts and bills are not touched. Run `tollgate doctor`, which checks Redis's memory and the ACL.

      - alert: TollgateCountersEvicted
        expr: sum by (policy) (increase(tollgate_store_evictions_total[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "The Redis of policy {{ $labels.policy }} is evicting keys, so callers can exceed their limits."
          description: Give Redis more memory, and set maxmemory-policy to noeviction.

      - alert: TollgateStoreSlow
        expr: >-
          histogram_quantile(0.99, sum by (policy, le) (rate(tollgate_store_latency_microseconds_bucket[5m])))
          > 100000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Policy {{ $labels.policy }} waits over 100 ms for one Redis call in a hundred."
          description: The default timeout is 250 ms. Look at Redis's CPU, and at the network between it and Envoy.

      - alert: TollgateLimitNotApplied
        expr: >-
          sum by (policy, limit) (rate(tollgate_decisions_total{outcome="attribute_missing"}[10m]))
          / sum by (policy, limit) (rate(tollgate_decisions_total[10m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Limit {{ $labels.limit }} is skipped for most requests that it matches."
          description: They lack an attribute that it is counted per. Try one with `tollgate explain`.

      - alert: TollgateRefusingMost
        expr: >-
          sum by (policy, limit) (rate(tollgate_decisions_total{outcome="refused"}[10m]))
          / sum by (policy, limit) (rate(tollgate_decisions_total[10m])) > 0.5
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Limit {{ $labels.limit }} refuses most requests that it matches."
          description: Either a client ignores Retry-After, or the limit is too low. The access log names the key.
