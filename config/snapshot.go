package config

import (
	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/sidepost/sidepost/internal/resource"
)

// CheckSnapshot checks a snapshot's name and labels.
func CheckSnapshot(s *pubsubpb.Snapshot) error {
	var v validator
	v.name("name", resource.Snapshot, s.GetName())
	v.labels(s.GetLabels())
	return v.err()
}
