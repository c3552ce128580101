# tollgate render istio envoy/policies/runtime-keys.yaml --image oci://registry.example.com/tollgate:0.4.0 --gateway --namespace istio-system --selector istio=ingressgateway --redis redis://redis.shop.svc.cluster.local
# Written by `tollgate render istio`. Change the policy and render again, rather than edit this.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: tollgate-api-ingressgateway-f2f35b62
  namespace: istio-system
spec:
  workloadSelector:
    labels:
      istio: ingressgateway
  configPatches:
  - applyTo: EXTENSION_CONFIG
    match:
      proxy:
        metadata:
          NAMESPACE: istio-system
    patch:
      operation: ADD
      value:
        name: tollgate-f2f35b62-bridge
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.wasm.v3.Wasm
          config:
            name: tollgate-f2f35b62-bridge
            failure_policy: FAIL_RELOAD
            vm_config:
              vm_id: tollgate-f2f35b62-bridge
              runtime: envoy.wasm.runtime.v8
              code:
                remote:
                  http_uri:
                    uri: oci://registry.example.com/tollgate:0.4.0
                    timeout: 30s
            configuration:
              "@type": type.googleapis.com/google.protobuf.StringValue
              value: "{\"bridge\": {}}"
  - applyTo: CLUSTER
    match:
      context: ANY
      proxy:
        metadata:
          NAMESPACE: istio-system
    patch:
      operation: ADD
      value:
        name: tollgate-f2f35b62
        circuit_breakers:
          thresholds:
          - max_connections: 65536
            max_pending_requests: 65536
            max_requests: 65536
        load_assignment:
          cluster_name: tollgate-f2f35b62
          endpoints:
          - lb_endpoints:
            - endpoint:
                address:
                  envoy_internal_address:
                    server_listener_name: tollgate-f2f35b62-bridge
        alt_stat_name: tollgate
  - applyTo: CLUSTER
    match:
      context: ANY
      proxy:
        metadata:
          NAMESPACE: istio-system
    patch:
      operation: ADD
      value:
        name: tollgate-f2f35b62-redis
        type: STRICT_DNS
        dns_lookup_family: V4_PREFERRED
        connect_timeout: 1s
        upstream_connection_options:
          tcp_keepalive:
            keepalive_time: 30
            keepalive_interval: 10
            keepalive_probes: 3
        load_assignment:
          cluster_name: tollgate-f2f35b62-redis
          endpoints:
          - lb_endpoints:
            - endpoint:
                address:
                  socket_address:
                    address: redis.shop.svc.cluster.local
                    port_value: 6379
        alt_stat_name: tollgate-redis
  - applyTo: LISTENER
    match:
      context: ANY
      proxy:
        metadata:
          NAMESPACE: istio-system
    patch:
      operation: ADD
      value:
        name: tollgate-f2f35b62-bridge
        internal_listener: {}
        filter_chains:
        - filters:
          - name: tollgate-f2f35b62-bridge
            config_discovery:
              config_source:
                ads: {}
                initial_fetch_timeout: 0s
              type_urls:
              - type.googleapis.com/envoy.extensions.filters.network.wasm.v3.Wasm
              - type.googleapis.com/envoy.extensions.filters.network.rbac.v3.RBAC
          - name: envoy.filters.network.redis_proxy
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.network.redis_proxy.v3.RedisProxy
              stat_prefix: tollgate
              settings:
                op_timeout: 3s
              prefix_routes:
                catch_all_route:
                  cluster: tollgate-f2f35b62-redis
              custom_commands:
              - xread
  - applyTo: EXTENSION_CONFIG
    match:
      proxy:
        metadata:
          NAMESPACE: istio-system
    patch:
      operation: ADD
      value:
        name: tollgate-api-ingressgateway-f2f35b62
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
          config:
            name: tollgate-api-ingressgateway-f2f35b62
            failure_policy: FAIL_RELOAD
            vm_config:
              vm_id: tollgate-api-ingressgateway-f2f35b62
              runtime: envoy.wasm.runtime.v8
              code:
                remote:
                  http_uri:
                    uri: oci://registry.example.com/tollgate:0.4.0
                    timeout: 30s
            configuration:
              "@type": type.googleapis.com/google.protobuf.StringValue
              value: "{\"name\":\"api\",\"store\":{\"redis\":{\"cluster\":\"tollgate-f2f35b62\"}},\"directory\":{\"redis\":{\"cache\":\"5s\"},\"required\":\"all\"},\"limits\":[{\"name\":\"key\",\"per\":[\"key\"],\"limit\":600,\"window\":\"1m\",\"history\":\"7d\"},{\"name\":\"tenant\",\"per\":[\"tenant\"],\"limit\":1200,\"window\":\"1m\",\"plans\":{\"pro\":6000,\"enterprise\":\"unlimited\"}},{\"name\":\"auth.failures\",\"per\":[\"address\"],\"counts\":{\"status\":[401]},\"limit\":30,\"window\":\"1m\"}]}"
  - applyTo: HTTP_FILTER
    match:
      context: SIDECAR_INBOUND
      listener:
        filterChain:
          filter:
            name: envoy.filters.network.http_connection_manager
            subFilter:
              name: envoy.filters.http.jwt_authn
      proxy:
        metadata:
          NAMESPACE: istio-system
    patch:
      operation: INSERT_AFTER
      value:
        name: tollgate-api-ingressgateway-f2f35b62
        config_discovery:
          config_source:
            ads: {}
            initial_fetch_timeout: 0s
          type_urls:
          - type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
          - type.googleapis.com/envoy.extensions.filters.http.rbac.v3.RBAC
  - applyTo: HTTP_FILTER
    match:
      context: SIDECAR_INBOUND
      listener:
        filterChain:
          filter:
            name: envoy.filters.network.http_connection_manager
            subFilter:
              name: envoy.filters.http.router
      proxy:
        metadata:
          NAMESPACE: istio-system
    patch:
      operation: INSERT_BEFORE
      value:
        name: tollgate-api-ingressgateway-f2f35b62
        config_discovery:
          config_source:
            ads: {}
            initial_fetch_timeout: 0s
          type_urls:
          - type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
          - type.googleapis.com/envoy.extensions.filters.http.rbac.v3.RBAC
  - applyTo: HTTP_FILTER
    match:
      context: GATEWAY
      listener:
        filterChain:
          filter:
            name: envoy.filters.network.http_connection_manager
            subFilter:
              name: envoy.filters.http.jwt_authn
      proxy:
        metadata:
          NAMESPACE: istio-system
    patch:
      operation: INSERT_AFTER
      value:
        name: tollgate-api-ingressgateway-f2f35b62
        config_discovery:
          config_source:
            ads: {}
            initial_fetch_timeout: 0s
          type_urls:
          - type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
          - type.googleapis.com/envoy.extensions.filters.http.rbac.v3.RBAC
  - applyTo: HTTP_FILTER
    match:
      context: GATEWAY
      listener:
        filterChain:
          filter:
            name: envoy.filters.network.http_connection_manager
            subFilter:
              name: envoy.filters.http.router
      proxy:
        metadata:
          NAMESPACE: istio-system
    patch:
      operation: INSERT_BEFORE
      value:
        name: tollgate-api-ingressgateway-f2f35b62
        config_discovery:
          config_source:
            ads: {}
            initial_fetch_timeout: 0s
          type_urls:
          - type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
          - type.googleapis.com/envoy.extensions.filters.http.rbac.v3.RBAC
  - applyTo: NETWORK_FILTER
    match:
      context: SIDECAR_INBOUND
      listener:
        filterChain:
          filter:
            name: envoy.filters.network.http_connection_manager
      proxy:
        metadata:
          NAMESPACE: istio-system
    patch:
      operation: MERGE
      value:
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          access_log:
          - name: envoy.access_loggers.stdout
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog
              log_format:
                json_format:
                  start_time: "%START_TIME%"
                  method: "%REQ(:METHOD)%"
                  authority: "%REQ(:AUTHORITY)%"
                  path: "%PATH(NQ)%"
                  response_code: "%RESPONSE_CODE%"
                  duration: "%DURATION%"
                  downstream_remote_address: "%DOWNSTREAM_REMOTE_ADDRESS%"
                  tollgate: "%FILTER_STATE(wasm.tollgate:PLAIN)%"
  - applyTo: NETWORK_FILTER
    match:
      context: GATEWAY
      listener:
        filterChain:
          filter:
            name: envoy.filters.network.http_connection_manager
      proxy:
        metadata:
          NAMESPACE: istio-system
    patch:
      operation: MERGE
      value:
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          access_log:
          - name: envoy.access_loggers.stdout
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog
              log_format:
                json_format:
                  start_time: "%START_TIME%"
                  method: "%REQ(:METHOD)%"
                  authority: "%REQ(:AUTHORITY)%"
                  path: "%PATH(NQ)%"
                  response_code: "%RESPONSE_CODE%"
                  duration: "%DURATION%"
                  downstream_remote_address: "%DOWNSTREAM_REMOTE_ADDRESS%"
                  tollgate: "%FILTER_STATE(wasm.tollgate:PLAIN)%"
