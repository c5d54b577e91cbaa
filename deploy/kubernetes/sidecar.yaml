# A native sidecar (Kubernetes 1.29 or later) that pushes a Google Pub/Sub
# subscription to the application beside it. A rollout lets a 20-minute handler
# finish: handler < push timeout < drain timeout < grace period.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders
spec:
  replicas: 2
  selector:
    matchLabels: {app: orders}
  template:
    metadata:
      labels: {app: orders}
    spec:
      serviceAccountName: orders # needs roles/pubsub.subscriber
      terminationGracePeriodSeconds: 1380
      initContainers:
        - name: sidepost
          image: example.com/sidepost:1
          restartPolicy: Always
          env:
            - {name: SIDEPOST_SOURCE, value: pubsub}
            - {name: SIDEPOST_SUBSCRIPTION, value: projects/my-project/subscriptions/orders-app}
            - {name: SIDEPOST_PUSH_ENDPOINT, value: "http://localhost:8080/events"}
            # Sidepost starts first, and pulls nothing until this answers.
            - {name: SIDEPOST_PUSH_READY_URL, value: "http://localhost:8080/ready"}
            - {name: SIDEPOST_PUSH_TIMEOUT, value: 21m}
            - {name: SIDEPOST_DRAIN_TIMEOUT, value: 22m}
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
