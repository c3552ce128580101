# tollgate render envoy-gateway envoy/policies/runtime-keys.yaml --image oci://registry.example.com/tollgate:0.4.0 --gateway public --namespace shop --redis redis://redis.shop.svc.cluster.local --redis-password-secret redis
# Written by `tollgate render envoy-gateway`. Change the policy and render again, rather than edit this.
# The Gateway must name the EnvoyProxy in spec.infrastructure.parametersRef, and for Redis, Envoy
# Gateway must run with extensionApis.enableEnvoyPatchPolicy: true.
# If the Gateway or its class has an EnvoyProxy, `tollgate deploy envoy-gateway --dry-run` builds on that.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyProxy
metadata:
  name: tollgate-public
  namespace: shop
spec:
  mergeType: StrategicMerge
  bootstrap:
    type: Merge
    value: |
      bootstrap_extensions:
      - name: envoy.bootstrap.internal_listener
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.bootstrap.internal_listener.v3.InternalListener
      stats_config:
        stats_tags:
        - tag_name: policy
          regex: (policy=\.=(.*?);\.;)
        - tag_name: limit
          regex: (limit=\.=(.*?);\.;)
        - tag_name: outcome
          regex: (outcome=\.=(.*?);\.;)
        - tag_name: error
          regex: (error=\.=(.*?);\.;)
        - tag_name: cause
          regex: (cause=\.=(.*?);\.;)
  telemetry:
    accessLog:
      settings:
      - sinks:
        - type: File
          file:
            path: /dev/stdout
      - type: Route
        format:
          type: JSON
          json:
            start_time: "%START_TIME%"
            method: "%REQ(:METHOD)%"
            authority: "%REQ(:AUTHORITY)%"
            path: "%PATH(NQ)%"
            response_code: "%RESPONSE_CODE%"
            duration: "%DURATION%"
            downstream_remote_address: "%DOWNSTREAM_REMOTE_ADDRESS%"
            tollgate: "%FILTER_STATE(wasm.tollgate:PLAIN)%"
        sinks:
        - type: File
          file:
            path: /dev/stdout
  provider:
    type: Kubernetes
    kubernetes:
      envoyDeployment:
        container:
          env:
          - name: TOLLGATE_REDIS_SECRET
            valueFrom:
              secretKeyRef:
                name: redis
                key: password
                optional: true
          - name: TOLLGATE_REDIS_PASSWORD
            value: $(TOLLGATE_REDIS_SECRET)
          volumeMounts:
          - name: tollgate
            mountPath: /etc/tollgate
            readOnly: true
        pod:
          volumes:
          - name: tollgate
            image:
              reference: registry.example.com/tollgate:0.4.0
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyPatchPolicy
metadata:
  name: tollgate-gateway-public-f8781e29
  namespace: shop
spec:
  targetRef:
    group: gateway.networking.k8s.io
    kind: Gateway
    name: public
  type: JSONPatch
  jsonPatches:
  - type: type.googleapis.com/envoy.config.cluster.v3.Cluster
    name: tollgate-a058aeaa
    operation:
      op: add
      path: ""
      value:
        name: tollgate-a058aeaa
        circuit_breakers:
          thresholds:
          - max_connections: 65536
            max_pending_requests: 65536
            max_requests: 65536
        load_assignment:
          cluster_name: tollgate-a058aeaa
          endpoints:
          - lb_endpoints:
            - endpoint:
                address:
                  envoy_internal_address:
                    server_listener_name: tollgate-a058aeaa-bridge
        alt_stat_name: tollgate
  - type: type.googleapis.com/envoy.config.cluster.v3.Cluster
    name: tollgate-a058aeaa-redis
    operation:
      op: add
      path: ""
      value:
        name: tollgate-a058aeaa-redis
        type: STRICT_DNS
        dns_lookup_family: V4_PREFERRED
        connect_timeout: 1s
        upstream_connection_options:
          tcp_keepalive:
            keepalive_time: 30
            keepalive_interval: 10
            keepalive_probes: 3
        typed_extension_protocol_options:
          envoy.filters.network.redis_proxy:
            "@type": type.googleapis.com/envoy.extensions.filters.network.redis_proxy.v3.RedisProtocolOptions
            auth_password:
              environment_variable: TOLLGATE_REDIS_PASSWORD
        load_assignment:
          cluster_name: tollgate-a058aeaa-redis
          endpoints:
          - lb_endpoints:
            - endpoint:
                address:
                  socket_address:
                    address: redis.shop.svc.cluster.local
                    port_value: 6379
        alt_stat_name: tollgate-redis
  - type: type.googleapis.com/envoy.config.listener.v3.Listener
    name: tollgate-a058aeaa-bridge
    operation:
      op: add
      path: ""
      value:
        name: tollgate-a058aeaa-bridge
        internal_listener: {}
        filter_chains:
        - filters:
          - name: tollgate-a058aeaa-bridge
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.network.wasm.v3.Wasm
              config:
                name: tollgate-a058aeaa-bridge
                failure_policy: FAIL_RELOAD
                vm_config:
                  vm_id: tollgate-a058aeaa-bridge
                  runtime: envoy.wasm.runtime.v8
                  code:
                    local:
                      filename: /etc/tollgate/plugin.wasm
                  environment_variables:
                    host_env_keys:
                    - TOLLGATE_REDIS_PASSWORD
                configuration:
                  "@type": type.googleapis.com/google.protobuf.StringValue
                  value: "{\"bridge\": {}}"
          - name: envoy.filters.network.redis_proxy
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.network.redis_proxy.v3.RedisProxy
              stat_prefix: tollgate
              settings:
                op_timeout: 3s
              prefix_routes:
                catch_all_route:
                  cluster: tollgate-a058aeaa-redis
              custom_commands:
              - xread
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyExtensionPolicy
metadata:
  name: tollgate-gateway-public
  namespace: shop
spec:
  targetRefs:
  - group: gateway.networking.k8s.io
    kind: Gateway
    name: public
  wasm:
  - name: tollgate
    failOpen: false
    code:
      type: Image
      image:
        url: registry.example.com/tollgate:0.4.0
    config:
      name: api
      store:
        redis:
          cluster: tollgate-a058aeaa
      directory:
        redis:
          cache: 5s
        required: all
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
