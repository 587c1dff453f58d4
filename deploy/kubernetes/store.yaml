# The least store that a fleet can have: one Valkey on a disk, with no replica. While it restarts, the
# daemons decide by themselves. To keep such outages short, use a replicated one.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: limiterd-store
spec:
  accessModes: [ReadWriteOnce]
  resources:
    # Room for the append-only file at its largest, and for its rewrite.
    requests: { storage: 4Gi }
---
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
        fsGroup: 999
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: valkey
          image: valkey/valkey:9
          command: [valkey-server]
          args: [--dir, /data, --appendonly, "yes", --save, "", --protected-mode, "no",
                 --maxmemory, 768mb, --maxmemory-policy, noeviction]
          volumeMounts:
            - { name: data, mountPath: /data }
          ports:
            - { name: redis, containerPort: 6379 }
          resources:
            # A store that is starved of processor time looks like one that is down.
            requests: { cpu: "1", memory: 1Gi }
            # A rewrite of the file copies the pages that change meanwhile.
            limits: { memory: 1536Mi }
          readinessProbe:
            tcpSocket: { port: redis }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      volumes:
        - name: data
          persistentVolumeClaim: { claimName: limiterd-store }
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
