# `tollgate serve`, with the ConfigMap and the Secret that docs/kubernetes.md makes.
apiVersion: apps/v1
kind: Deployment
metadata: {name: tollgate}
spec:
  selector: {matchLabels: {app: tollgate}}
  template:
    metadata:
      labels: {app: tollgate}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: serve
          image: registry.example.com/tollgate-command:0.4.0
          args:
            - serve
            - --policy=/etc/tollgate/policy.yaml
            - --listen=0.0.0.0:9080
            - --portal=0.0.0.0:9081
            - --portal-url=https://usage.example.com
          env:
            - {name: TOLLGATE_REDIS, valueFrom: {secretKeyRef: {name: tollgate, key: redis}}}
            - {name: TOLLGATE_ADMIN_TOKEN, valueFrom: {secretKeyRef: {name: tollgate, key: admin-token}}}
            - {name: TOLLGATE_PORTAL_SECRET, valueFrom: {secretKeyRef: {name: tollgate, key: portal-secret}}}
          # The sign-in page needs no Redis, so in an outage the pod stays and can say what is wrong.
          readinessProbe: {httpGet: {path: /sign-in, port: 9080}}
          resources: {requests: {cpu: 100m, memory: 128Mi}}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            # With a `subPath`, a changed policy would not reach the pod.
            - {name: policy, mountPath: /etc/tollgate}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: policy, configMap: {name: tollgate}}
        - {name: scratch, emptyDir: {}}
---
# The API and the console. Keep this one off the internet.
apiVersion: v1
kind: Service
metadata: {name: tollgate}
spec:
  selector: {app: tollgate}
  ports: [{name: http, port: 8080, targetPort: 9080}]
---
apiVersion: v1
kind: Service
metadata: {name: tollgate-portal}
spec:
  selector: {app: tollgate}
  ports: [{name: http, port: 8081, targetPort: 9081}]
