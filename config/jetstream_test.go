package config

import "testing"

func TestMovingToNATSChangesOnlyTheSource(t *testing.T) {
	c := mustLoad(t, "SOURCE=nats://127.0.0.1 DATA_DIR=/data MAX_DISK_BYTES=1GB EXPIRATION_PERIOD=never PUSH_ENDPOINT=http://localhost/")
	if c.MaxDiskBytes != 1e9 {
		t.Errorf("MaxDiskBytes = %d", c.MaxDiskBytes)
	}
}

func TestDeadLettersAreNotReadFromTheExistingStream(t *testing.T) {
	c := mustLoad(t, "SOURCE=nats://127.0.0.1 NATS_STREAM=ORDERS DEAD_LETTER_TOPIC=dead PUSH_ENDPOINT=http://localhost/")
	if pushed, keeper := c.Subscriptions[0].Delivery.NATSStream, c.Subscriptions[1].Delivery.NATSStream; pushed != "ORDERS" || keeper != "" {
		t.Errorf("the streams are %q and %q", pushed, keeper)
	}
}

func TestNATSFaults(t *testing.T) {
	const nats = "SOURCE=nats://127.0.0.1 PUSH_ENDPOINT=http://localhost/ "
	for settings, want := range map[string][]string{
		"NATS_REPLICAS=3 NATS_STREAM=ORDERS":                         {"NATS_REPLICAS=", "NATS_STREAM="},
		nats + "NATS_REPLICAS=6 NATS_STREAM=a.b NATS_CA_FILE=absent": {`NATS_REPLICAS="6": must be from 1 to 5`, "NATS_STREAM=", "NATS_CA_FILE="},
		nats + "RETAIN_ACKED_MESSAGES=true EXPIRATION_PERIOD=30d":    {"RETAIN_ACKED_MESSAGES=", "EXPIRATION_PERIOD="},
		"SOURCE=nats://127.0.0.1 ENABLE_EXACTLY_ONCE_DELIVERY=true":  {`ENABLE_EXACTLY_ONCE_DELIVERY="true": has no effect, as on NATS`},
		"SOURCE=nats://127.0.0.1 TOPIC=orders NATS_STREAM=ORDERS":    {`NATS_STREAM="ORDERS": has no effect`},
		nats + "NATS_REPLICAS=00":                                    {`NATS_REPLICAS="00": must be from 1`},
	} {
		t.Run(settings, func(t *testing.T) {
			_, err := Load(env(settings), nil)
			wantFaults(t, err, want...)
		})
	}
}
