# Local work. Publish with PUBSUB_EMULATOR_HOST=localhost:8085, to project
# "local" and topic "events". The console is at http://localhost:9086.
services:
  app:
    image: example.com/orders:1
    environment:
      PUBSUB_EMULATOR_HOST: sidepost:8085
  sidepost:
    build: ..
    depends_on: [app] # so Sidepost stops first
    environment:
      SIDEPOST_PUSH_ENDPOINT: http://app:8080/events
      SIDEPOST_PUSH_ALLOW_HTTP: "true"
      SIDEPOST_API_ADDRESS: ":8085"
      SIDEPOST_ADMIN_ADDRESS: ":9086"
      SIDEPOST_ALLOW_ANONYMOUS: "true" # keep the ports below on loopback
    ports:
      - 127.0.0.1:8085:8085
      - 127.0.0.1:9086:9086
    volumes:
      - data:/data
volumes:
  data: {}
