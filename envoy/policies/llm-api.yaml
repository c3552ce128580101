# A gateway in front of language models: requests, tokens and a budget by plan, paid for from credit.
# The models and figures are examples. Try it with `make run POLICY=llm-api STORE=redis`.
name: llm

identity:
  key: [{bearer: authorization}, {header: x-api-key}]

store: {redis: {}}
directory: {redis: {}, required: all}
journal: 7d # each tenant's latest calls and refusals, for `tollgate calls`

# The upstream need not look the key up again.
forward: {tenant: x-tenant-id, key: x-key-id, plan: x-plan}

exempt:
  - paths: [/healthz]

llm:
  models: # prices are for a million tokens
    large: {names: [big-1, {prefix: big-1-20}], input: 3 USD, cached_input: 0.30 USD, cache_write: 3.75 USD, output: 15 USD}
    small: {input: 0.10 USD, output: 0.40 USD}

limits:
  - {name: requests, per: [tenant], algorithm: token_bucket, limit: 60, window: 1m, plans: {pro: 3000}}

  - name: tokens
    per: [tenant, model]
    except: &free [{paths: [/v1/messages/count_tokens]}]
    cost: tokens
    algorithm: token_bucket
    limit: 20000
    window: 1m
    plans: {pro: 1000000}
    header_suffix: tokens

  - name: budget
    per: [tenant]
    except: *free
    cost: money
    limit: 5 USD
    window: month
    plans: {pro: 500 USD}
    history: 62d
    notify: [80%, 100%]
    code: insufficient_quota
    header_suffix: budget

  - {name: credit, per: [tenant], except: *free, cost: money, algorithm: balance, notify: [5 USD, 0 USD], header_suffix: credit}

  - {name: streams, per: [tenant], match: [{methods: [POST]}], algorithm: concurrency, limit: 2, plans: {pro: 50}}
  - {name: auth.failures, per: [address], counts: {status: [401]}, limit: 30, window: 1m}

response:
  body: openai
  usage_path: /v1/rate-limits
