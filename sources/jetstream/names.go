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

func partitionSubject(stream string, partition int) string {
	return stream + "." + strconv.Itoa(partition)
}

// The kinds of key in the catalog. A topic's ends in its stream's name.
const (
	topicPrefix        = "topics."
	subscriptionPrefix = "subscriptions."
)

func subscriptionKey(name string) string { return subscriptionPrefix + natsName(name) }

// recordKey is that of a schema or a numbering.
func recordKey(name string) string { return "record." + natsName(name) }
