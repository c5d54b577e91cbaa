# A service that also consumes a subscription.
#   gcloud run services replace service.yaml
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: orders
spec:
  template:
    metadata:
      annotations:
        # Pushes over loopback earn no CPU and keep no instance alive.
        run.googleapis.com/cpu-throttling: "false"
        autoscaling.knative.dev/minScale: "1"
    spec:
      serviceAccountName: orders@my-project.iam.gserviceaccount.com # needs roles/pubsub.subscriber
      containers:
        - name: app
          image: us-docker.pkg.dev/my-project/images/orders:1
          ports:
            - {containerPort: 8080}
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
