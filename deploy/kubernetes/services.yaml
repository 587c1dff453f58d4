# Headless: its name gives the address of every ready pod, so a gRPC client can spread its calls.
apiVersion: v1
kind: Service
metadata:
  name: limiterd
spec:
  clusterIP: None
  selector: { app.kubernetes.io/name: limiterd }
  ports:
    - { name: grpc, port: 50051, targetPort: grpc, appProtocol: grpc }
    - { name: metrics, port: 9464, targetPort: metrics }
---
# One fixed address, for proxies such as nginx that look up a name only when they start.
apiVersion: v1
kind: Service
metadata:
  name: limiterd-http
spec:
  selector: { app.kubernetes.io/name: limiterd }
  ports:
    - { name: http, port: 8080, targetPort: http }
