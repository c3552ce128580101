# The policy of `make demo`. The models and the figures are made up.
name: demo

identity:
  team: [{record: team}]

store: {redis: {timeout: 2s}}
directory: {redis: {cache: 1s}, required: all}
journal: 7d

llm:
  models: # prices are for a million tokens
    large: {input: 3 USD, output: 15 USD}
    small: {input: 0.10 USD, output: 0.40 USD}

limits:
  - {name: requests, per: [key], limit: 60, window: 1m, plans: {pro: 600}, history: 62d}
  - {name: tokens, per: [tenant, model], cost: tokens, limit: 5000000, window: day, plans: {pro: 20000000}, history: 62d, header_suffix: tokens}
  - {name: budget, per: [tenant], cost: money, limit: 100 USD, window: month, plans: {pro: 1000 USD}, history: 62d, notify: [80%, 100%], header_suffix: budget}
  - {name: key-budget, per: [key], cost: money, limit: 100 USD, window: month, plans: {pro: 500 USD}, history: 62d, notify: [80%]}
  - {name: team-budget, per: [tenant, team], cost: money, limit: 500 USD, window: month, if_missing: skip, history: 62d}

  - name: credit
    per: [tenant]
    cost: money
    algorithm: balance
    limit: 0 USD # included in each month
    window: month
    plans: {pro: 25 USD}
    history: 62d
    notify: [5 USD, 0 USD]
    header_suffix: credit

  - {name: auth.failures, per: [address], counts: {status: [401]}, limit: 30, window: 1m, hidden: true}

response:
  body: openai
  usage_path: /v1/rate-limits
