ackDeadlineSeconds: 60
deadLetterPolicy:
  deadLetterTopic: projects/shop/topics/orders-dead
  maxDeliveryAttempts: 10
enableMessageOrdering: true
expirationPolicy:
  ttl: 2678400s
filter: attributes.region = "eu"
labels:
  team: sales
messageRetentionDuration: 604800s
name: projects/shop/subscriptions/orders-app
pushConfig:
  attributes:
    x-goog-version: v1
  oidcToken:
    serviceAccountEmail: push@shop.iam.gserviceaccount.com
  pushEndpoint: https://app.test/orders
retryPolicy:
  maximumBackoff: 600s
  minimumBackoff: 0.500s
state: ACTIVE
topic: projects/shop/topics/orders
topicMessageRetentionDuration: 86400s
