package jetstream

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strconv"

	"github.com/sidepost/sidepost/rules/resource"
)

// partitions is how many subjects a topic has. Stored messages depend on it.
const partitions = 32

const namePrefix = "sidepost_"

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9_-]`)

// natsName is what a resource is called on the server: readable, and unique by its hash.
func natsName(name string) string {
	return fmt.Sprintf("%s%.40s_%.8x", namePrefix, unsafeInName.ReplaceAllString(resource.ID(name), "-"), sha256.Sum256([]byte(name)))
}

// consumerName does not depend on ordering, so replicas that disagree about it meet at the first consumer.
func consumerName(subscription string, i int) string {
	return natsName(subscription) + "_" + strconv.Itoa(i)
}

func partitionSubject(stream string, partition int) string {
	return stream + "." + strconv.Itoa(partition)
}

// The catalog has two kinds of key.
func subscriptionKey(name string) string { return "subscription." + natsName(name) }
func recordKey(name string) string       { return "record." + natsName(name) }
