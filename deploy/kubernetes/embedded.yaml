# The embedded broker on a volume. Publishers call sidepost:8085 with the token:
#   kubectl create secret generic sidepost --from-literal=token="$(openssl rand -hex 32)"
apiVersion: v1
kind: Service
metadata:
  name: sidepost
spec:
  clusterIP: None
  selector: {app: sidepost}
  ports:
    - {name: api, port: 8085}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sidepost
spec:
  replicas: 1 # a second would be a separate broker
  serviceName: sidepost
  selector:
    matchLabels: {app: sidepost}
  template:
    metadata:
      labels: {app: sidepost}
    spec:
      terminationGracePeriodSeconds: 30
      securityContext:
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch # or each mount opens the key file to the group
      containers:
        - name: sidepost
          image: example.com/sidepost:1
          env:
            - {name: SIDEPOST_API_ADDRESS, value: ":8085"}
            - name: SIDEPOST_API_TOKEN
              valueFrom:
                secretKeyRef: {name: sidepost, key: token}
            - {name: SIDEPOST_MAX_DISK_BYTES, value: 16GiB}
            - {name: SIDEPOST_TOPIC, value: orders}
            - {name: SIDEPOST_DEAD_LETTER_TOPIC, value: orders-dead}
            - {name: SIDEPOST_MIN_RETRY_DELAY, value: 10s}
            - {name: SIDEPOST_PUSH_ENDPOINT, value: "http://orders:8080/events"}
            - {name: SIDEPOST_PUSH_ALLOW_HTTP, value: "true"}
            - {name: SIDEPOST_DRAIN_TIMEOUT, value: 20s}
          volumeMounts:
            - {name: data, mountPath: /data}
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
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
