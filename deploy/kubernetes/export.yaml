# An export pipeline with no application: two pull subscriptions of one Google
# Pub/Sub topic, one to a table and one to Avro files.
apiVersion: v1
kind: ConfigMap
metadata:
  name: orders-export
data:
  sidepost.yaml: |
    subscriptions:
      - name: orders-table
        bigqueryConfig: {table: my-project.sales.orders, useTableSchema: true}
      - name: orders-archive
        cloudStorageConfig:
          bucket: my-archive
          filenamePrefix: orders/
          avroConfig: {writeMetadata: true}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders-export
spec:
  replicas: 2
  selector:
    matchLabels: {app: orders-export}
  template:
    metadata:
      labels: {app: orders-export}
    spec:
      # Needs roles/pubsub.subscriber, roles/bigquery.dataEditor and roles/storage.objectCreator.
      serviceAccountName: orders-export
      terminationGracePeriodSeconds: 90
      containers:
        - name: sidepost
          image: example.com/sidepost:1
          env:
            - {name: SIDEPOST_SOURCE, value: pubsub}
            - {name: SIDEPOST_PROJECT, value: my-project}
            - {name: SIDEPOST_CONFIG, value: /etc/sidepost/sidepost.yaml}
            - {name: SIDEPOST_DRAIN_TIMEOUT, value: 60s}
          volumeMounts:
            - {name: config, mountPath: /etc/sidepost}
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
      volumes:
        - name: config
          configMap: {name: orders-export}
