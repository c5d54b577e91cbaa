# Replicas that share a backlog on the servers of nats.yaml. The application
# publishes to its own sidecar, with PUBSUB_EMULATOR_HOST=localhost:8085.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders
spec:
  replicas: 3
  selector:
    matchLabels: {app: orders}
  template:
    metadata:
      labels: {app: orders}
    spec:
      terminationGracePeriodSeconds: 90
      initContainers:
        - name: sidepost
          image: example.com/sidepost:1
          restartPolicy: Always
          env:
            - name: NATS_TOKEN
              valueFrom:
                secretKeyRef: {name: nats, key: token}
            - {name: SIDEPOST_SOURCE, value: "nats://$(NATS_TOKEN)@nats:4222"}
            - {name: SIDEPOST_NATS_REPLICAS, value: "3"}
            - {name: SIDEPOST_TOPIC, value: orders}
            - {name: SIDEPOST_PUSH_ENDPOINT, value: "http://localhost:8080/events"}
            - {name: SIDEPOST_PUSH_READY_URL, value: "http://localhost:8080/ready"}
            - {name: SIDEPOST_PUSH_TIMEOUT, value: 50s}
            - {name: SIDEPOST_DRAIN_TIMEOUT, value: 60s}
          lifecycle:
            preStop: # stop pulling, and finish what is running
              exec: {command: [/sidepost, drain]}
          ports:
            - {name: health, containerPort: 9085}
          startupProbe:
            httpGet: {path: /startup, port: health}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readiness, port: health}
          livenessProbe:
            httpGet: {path: /liveness, port: health}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
      containers:
        - name: app
          image: example.com/orders:1
          lifecycle:
            preStop: # hold back SIGTERM until the drain has ended
              httpGet: {path: /drained, port: 9085}
