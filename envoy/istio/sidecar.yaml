# tollgate render istio envoy/policies/runtime-keys.yaml --image oci://registry.example.com/tollgate:0.1.0 --namespace shop --selector app=api --redis redis://redis.shop.svc.cluster.local
# Written by `tollgate render istio`. Change the policy and render again, rather than edit this.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: tollgate-bridge-api
  namespace: shop
spec:
  workloadSelector:
    labels:
      app: api
  configPatches:
  - applyTo: EXTENSION_CONFIG
    patch:
      operation: ADD
      value:
        name: tollgate-bridge
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.wasm.v3.Wasm
          config:
            name: tollgate-bridge
            failure_policy: FAIL_RELOAD
            vm_config:
              vm_id: tollgate-bridge
              runtime: envoy.wasm.runtime.v8
              code:
                remote:
                  http_uri:
                    uri: oci://registry.example.com/tollgate:0.1.0
                    timeout: 30s
            configuration:
              "@type": type.googleapis.com/google.protobuf.StringValue
              value: "{\"bridge\": {}}"
  - applyTo: CLUSTER
    match:
      context: SIDECAR_OUTBOUND
    patch:
      operation: ADD
      value:
        name: tollgate
        load_assignment:
          cluster_name: tollgate
          endpoints:
          - lb_endpoints:
            - endpoint:
                address:
                  envoy_internal_address:
                    server_listener_name: tollgate-bridge
  - applyTo: CLUSTER
    match:
      context: SIDECAR_OUTBOUND
    patch:
      operation: ADD
      value:
        name: tollgate-redis
        type: STRICT_DNS
        dns_lookup_family: V4_PREFERRED
        connect_timeout: 1s
        load_assignment:
          cluster_name: tollgate-redis
          endpoints:
          - lb_endpoints:
            - endpoint:
                address:
                  socket_address:
                    address: redis.shop.svc.cluster.local
                    port_value: 6379
  - applyTo: LISTENER
    match:
      context: SIDECAR_OUTBOUND
    patch:
      operation: ADD
      value:
        name: tollgate-bridge
        internal_listener: {}
        filter_chains:
        - filters:
          - name: tollgate-bridge
            config_discovery:
              config_source:
                ads: {}
              type_urls:
              - type.googleapis.com/envoy.extensions.filters.network.wasm.v3.Wasm
          - name: envoy.filters.network.redis_proxy
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.network.redis_proxy.v3.RedisProxy
              stat_prefix: tollgate
              settings:
                op_timeout: 1s
              prefix_routes:
                catch_all_route:
                  cluster: tollgate-redis
              custom_commands:
              - xread
---
apiVersion: extensions.istio.io/v1alpha1
kind: WasmPlugin
metadata:
  name: tollgate-api
  namespace: shop
spec:
  selector:
    matchLabels:
      app: api
  url: oci://registry.example.com/tollgate:0.1.0
  type: HTTP
  phase: STATS
  failStrategy: FAIL_CLOSE
  match:
  - mode: SERVER
  pluginConfig:
    name: api
    store:
      redis:
        cluster: tollgate
    directory:
      redis:
        cache: 5s
    limits:
    - name: key
      per:
      - key
      limit: 600
      window: 1m
      history: 7d
    - name: tenant
      per:
      - tenant
      limit: 1200
      window: 1m
      plans:
        pro: 6000
        enterprise: unlimited
    - name: auth.failures
      per:
      - address
      counts:
        status:
        - 401
      limit: 30
      window: 1m
