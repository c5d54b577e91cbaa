terraform {
  required_providers {
    google = { source = "registry.terraform.io/hashicorp/google" }
  }
}

provider "google" {
  project = "local"
}

resource "google_pubsub_schema" "order" {
  name       = "order"
  type       = "AVRO"
  definition = jsonencode({ type = "record", name = "Order", fields = [{ name = "n", type = "int" }] })
}

resource "google_pubsub_topic" "orders" {
  name                       = "orders"
  labels                     = { team = "shop" }
  kms_key_name               = "projects/local/locations/europe-west1/keyRings/shop/cryptoKeys/orders"
  message_retention_duration = "86400s"
  message_storage_policy {
    allowed_persistence_regions = ["europe-west1"]
    enforce_in_transit          = true
  }
  schema_settings {
    schema   = google_pubsub_schema.order.id
    encoding = "JSON"
  }
}

resource "google_pubsub_topic" "dead" {
  name = "orders-dead"
}

resource "google_pubsub_topic_iam_member" "publisher" {
  topic  = google_pubsub_topic.orders.name
  role   = "roles/pubsub.publisher"
  member = "serviceAccount:shop@local.iam.gserviceaccount.com"
}

resource "google_pubsub_subscription" "app" {
  name                    = "orders-app"
  topic                   = google_pubsub_topic.orders.id
  ack_deadline_seconds    = 60
  enable_message_ordering = true
  filter                  = "attributes:rush"
  push_config {
    push_endpoint = "http://127.0.0.1:1/events"
    oidc_token {
      service_account_email = "pusher@local.iam.gserviceaccount.com"
    }
  }
  retry_policy {
    minimum_backoff = "1s"
  }
  dead_letter_policy {
    dead_letter_topic     = google_pubsub_topic.dead.id
    max_delivery_attempts = 10
  }
  expiration_policy {
    ttl = ""
  }
}

resource "google_pubsub_subscription" "worker" {
  name                         = "orders-worker"
  topic                        = google_pubsub_topic.orders.id
  enable_exactly_once_delivery = true
  retain_acked_messages        = true
}

resource "google_pubsub_subscription" "table" {
  name  = "orders-table"
  topic = google_pubsub_topic.orders.id
  bigquery_config {
    table                 = "shop.sales.orders"
    use_topic_schema      = true
    write_metadata        = true
    service_account_email = "writer@local.iam.gserviceaccount.com"
  }
}

resource "google_pubsub_subscription" "typed" {
  name  = "dead-table"
  topic = google_pubsub_topic.dead.id
  bigquery_config {
    table            = "shop:sales.dead"
    use_table_schema = true
  }
}

resource "google_pubsub_subscription" "files" {
  name  = "orders-files"
  topic = google_pubsub_topic.orders.id
  cloud_storage_config {
    bucket          = "shop-orders"
    filename_prefix = "orders/"
    max_duration    = "60s"
    avro_config {
      write_metadata = true
    }
  }
}
