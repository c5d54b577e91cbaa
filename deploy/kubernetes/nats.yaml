# Three JetStream servers for jetstream.yaml. The token must start with a letter:
#   kubectl create secret generic nats --from-literal=token="t$(openssl rand -hex 32)"
apiVersion: v1
kind: ConfigMap
metadata:
  name: nats
data:
  nats.conf: |
    server_name: $POD_NAME
    http_port: 8222
    max_payload: 11MB # Pub/Sub's largest message
    authorization { token: $NATS_TOKEN }
    jetstream {
      store_dir: /data
      sync_interval: always # or a power cut can lose confirmed messages
    }
    cluster {
      name: nats
      port: 6222 # has no password: close it to other Pods with a NetworkPolicy
      routes: ["nats://nats-0.nats:6222", "nats://nats-1.nats:6222", "nats://nats-2.nats:6222"]
    }
---
apiVersion: v1
kind: Service
metadata:
  name: nats
spec:
  clusterIP: None
  publishNotReadyAddresses: true # the servers must find each other to become ready
  selector: {app: nats}
  ports:
    - {name: client, port: 4222}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: nats
spec:
  replicas: 3
  serviceName: nats
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: nats}
  template:
    metadata:
      labels: {app: nats}
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: nats}
      containers:
        - name: nats
          image: nats:2.15.3
          args: [--config, /etc/nats/nats.conf]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: NATS_TOKEN
              valueFrom:
                secretKeyRef: {name: nats, key: token}
          readinessProbe:
            httpGet: {path: /healthz, port: 8222}
          volumeMounts:
            - {name: config, mountPath: /etc/nats}
            - {name: data, mountPath: /data}
      volumes:
        - name: config
          configMap: {name: nats}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
