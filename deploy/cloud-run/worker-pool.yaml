# A consumer with no public endpoint. A pool's CPU is always on.
#   gcloud run worker-pools replace worker-pool.yaml
apiVersion: run.googleapis.com/v1
kind: WorkerPool
metadata:
  name: orders
  annotations:
    run.googleapis.com/manualInstanceCount: "2"
spec:
  template:
    spec:
      serviceAccountName: orders@my-project.iam.gserviceaccount.com # needs roles/pubsub.subscriber
      containers:
        - name: app
          image: us-docker.pkg.dev/my-project/images/orders:1
        - name: sidepost
          image: us-docker.pkg.dev/my-project/images/sidepost:1
          env:
            - {name: SIDEPOST_SOURCE, value: pubsub}
            - {name: SIDEPOST_SUBSCRIPTION, value: projects/my-project/subscriptions/orders-app}
            - {name: SIDEPOST_PUSH_ENDPOINT, value: "http://localhost:8080/events"}
            - {name: SIDEPOST_PUSH_READY_URL, value: "http://localhost:8080/ready"}
            - {name: SIDEPOST_DRAIN_TIMEOUT, value: 8s} # SIGKILL follows SIGTERM by 10 s
          startupProbe:
            httpGet: {path: /startup, port: 9085}
            periodSeconds: 1
            failureThreshold: 60
          resources:
            limits: {cpu: "1", memory: 512Mi}
