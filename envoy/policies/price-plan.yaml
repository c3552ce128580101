# The usual price plan: so much included each month, then prepaid credit, and a budget for each team.
# The model and the figures are examples. docs/selling.md takes one customer through it.
name: shop

identity:
  team: [{record: team}]

store: {redis: {}}
directory: {redis: {}, required: all}
journal: 7d # each tenant's latest calls and refusals, for `tollgate calls`

llm:
  models: # prices are for a million tokens
    large: {input: 3 USD, output: 15 USD}

limits:
  - name: credit
    per: [tenant]
    cost: money
    algorithm: balance
    limit: 0 USD # included in each month
    window: month
    plans: {pro: 5 USD}
    history: 62d
    notify: [5 USD, 0 USD]
    header_suffix: credit

  - {name: team-budget, per: [tenant, team], cost: money, limit: 100 USD, window: month, if_missing: skip, history: 62d}
  - {name: auth.failures, per: [address], counts: {status: [401]}, limit: 30, window: 1m}

response:
  body: openai
  usage_path: /v1/rate-limits
