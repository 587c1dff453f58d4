# The least store that a fleet can have: one Valkey with no replica and nothing on disk. If it
# restarts, every key starts fresh. For usage that you bill by, use a replicated one.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: limiterd-store
spec:
  replicas: 1
  # Two at once would be two stores.
  strategy: { type: Recreate }
  selector:
    matchLabels: { app.kubernetes.io/name: limiterd-store }
  template:
    metadata:
      labels: { app.kubernetes.io/name: limiterd-store }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: valkey
          image: valkey/valkey:9
          command: [valkey-server]
          args: [--save, "", --maxmemory, 768mb, --maxmemory-policy, noeviction, --protected-mode, "no"]
          ports:
            - { name: redis, containerPort: 6379 }
          resources:
            # A store that is starved of processor time looks like one that is down.
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 1Gi }
          readinessProbe:
            tcpSocket: { port: redis }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
---
apiVersion: v1
kind: Service
metadata:
  name: limiterd-store
spec:
  selector: { app.kubernetes.io/name: limiterd-store }
  ports:
    - { name: redis, port: 6379, targetPort: redis }
---
# The store has no password, so only the daemons may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: limiterd-store
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: limiterd-store }
  ingress:
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: limiterd }
