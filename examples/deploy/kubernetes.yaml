# Workers in Kubernetes, on PostgreSQL or Redis. First:
#   kubectl create configmap redrive --from-file redrive.toml
#   kubectl create secret generic redrive --from-literal REDRIVE_STORE=URL --from-literal REDRIVE_TOKEN=$(openssl rand -hex 16)
apiVersion: apps/v1
kind: Deployment
metadata:
  name: redrive
spec:
  replicas: 2
  selector:
    matchLabels: { app: redrive }
  template:
    metadata:
      labels: { app: redrive }
    spec:
      # The grace period of 25 s, 4 s to end handlers and record results, and some to spare.
      terminationGracePeriodSeconds: 35
      containers:
        - name: worker
          # Your own image, with the binary and your handlers.
          image: registry.example.com/shop-worker:1
          command: [redrive, work, --config, /etc/redrive/redrive.toml, --listen, "0.0.0.0:7700", --log-format, json]
          envFrom:
            - secretRef: { name: redrive }
          ports:
            - { name: http, containerPort: 7700 }
          # A worker whose store is down is live but not ready. Restarting it would lose the results that it keeps.
          livenessProbe:
            httpGet: { path: /livez, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: { cpu: 100m, memory: 128Mi }
          volumeMounts:
            - { name: config, mountPath: /etc/redrive, readOnly: true }
      volumes:
        - name: config
          configMap: { name: redrive }
---
apiVersion: v1
kind: Service
metadata:
  name: redrive
spec:
  selector: { app: redrive }
  # Only the process that runs a dashboard's action knows its progress.
  sessionAffinity: ClientIP
  ports:
    - { name: http, port: 7700, targetPort: http }
