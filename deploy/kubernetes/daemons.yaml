apiVersion: apps/v1
kind: Deployment
metadata:
  name: limiterd
spec:
  replicas: 3
  selector:
    matchLabels: { app.kubernetes.io/name: limiterd }
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: { app.kubernetes.io/name: limiterd }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # More than --shutdown-delay and --drain-timeout together.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: limiterd }
      containers:
        - name: limiterd
          image: limiterd
          args:
            - serve
            - --listen=:50051
            - --http-listen=:8080
            - --metrics-listen=:9464
            - --config=/etc/limiterd/limits.toml
            - --tokens=/etc/limiterd/tokens.toml
            - --admin-token-file=/etc/limiterd-admin/token
            # Callers look up the service's name again when they reconnect, and so find new pods.
            - --max-connection-age=1m
            # With a store, this holds only what is counted during an outage.
            - --max-memory=256MiB
            # Until callers have stopped picking this pod.
            - --shutdown-delay=5s
            - --threads=2
            - --log-format=json
          env:
            - name: LIMITERD_STORE
              valueFrom:
                secretKeyRef: { name: limiterd-store, key: url }
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: http, containerPort: 8080 }
            - { name: metrics, containerPort: 9464 }
          volumeMounts:
            - { name: limits, mountPath: /etc/limiterd, readOnly: true }
            - { name: admin-token, mountPath: /etc/limiterd-admin, readOnly: true }
          resources:
            requests: { cpu: 500m, memory: 256Mi }
            # Room for --max-memory, 256 MiB of calls in progress, and 210 MiB of what it knows of the store.
            limits: { memory: 1Gi }
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            # A large policy file takes some seconds to load.
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      volumes:
        - name: limits
          configMap: { name: limiterd }
        # You make this secret yourself, so that no token is ever checked in.
        - name: admin-token
          secret: { secretName: limiterd-admin }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: limiterd
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: limiterd }
