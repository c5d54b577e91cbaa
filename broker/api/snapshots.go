package api

import (
	"cmp"
	"context"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/sidepost/sidepost/rules"
	"github.com/sidepost/sidepost/rules/capability"
	"github.com/sidepost/sidepost/rules/resource"
)

func (s *subscriber) CreateSnapshot(_ context.Context, req *pubsubpb.CreateSnapshotRequest) (*pubsubpb.Snapshot, error) {
	if err := checkName(resource.Subscription, req.GetSubscription()); err != nil {
		return nil, err
	}
	if len(req.GetTags()) > 0 {
		return nil, invalid("tags are not supported")
	}
	snapshot := &pubsubpb.Snapshot{Name: req.GetName(), Labels: req.GetLabels()}
	if snapshot.Name == "" {
		snapshot.Name = generatedName(resource.Snapshot, req.GetSubscription())
	}
	if err := rules.CheckSnapshot(snapshot); err != nil {
		return nil, asInvalid(err)
	}
	return s.Snapshots.CreateSnapshot(snapshot, req.GetSubscription())
}

func (s *subscriber) GetSnapshot(_ context.Context, req *pubsubpb.GetSnapshotRequest) (*pubsubpb.Snapshot, error) {
	if err := checkName(resource.Snapshot, req.GetSnapshot()); err != nil {
		return nil, err
	}
	return s.Snapshots.Snapshot(req.GetSnapshot())
}

func (s *subscriber) ListSnapshots(_ context.Context, req *pubsubpb.ListSnapshotsRequest) (*pubsubpb.ListSnapshotsResponse, error) {
	snapshots, next, err := pageOfProject(req, s.Snapshots.Snapshots(), (*pubsubpb.Snapshot).GetName)
	return &pubsubpb.ListSnapshotsResponse{Snapshots: snapshots, NextPageToken: next}, err
}

func (p *publisher) ListTopicSnapshots(_ context.Context, req *pubsubpb.ListTopicSnapshotsRequest) (*pubsubpb.ListTopicSnapshotsResponse, error) {
	if _, err := p.Publisher.topic(req.GetTopic()); err != nil {
		return nil, err
	}
	var names []string
	for _, snapshot := range p.Snapshots.Snapshots() {
		if snapshot.GetTopic() == req.GetTopic() {
			names = append(names, snapshot.GetName())
		}
	}
	names, next, err := pageOfNames(req, names)
	return &pubsubpb.ListTopicSnapshotsResponse{Snapshots: names, NextPageToken: next}, err
}

func (s *subscriber) UpdateSnapshot(_ context.Context, req *pubsubpb.UpdateSnapshotRequest) (*pubsubpb.Snapshot, error) {
	snapshot := &pubsubpb.Snapshot{Name: req.GetSnapshot().GetName()}
	if err := applyMask(snapshot, req.GetSnapshot(), req.GetUpdateMask(), "name", "topic", "expire_time"); err != nil {
		return nil, err
	}
	if err := rules.CheckSnapshot(snapshot); err != nil {
		return nil, asInvalid(err)
	}
	return s.Snapshots.LabelSnapshot(snapshot.GetName(), snapshot.GetLabels())
}

func (s *subscriber) DeleteSnapshot(_ context.Context, req *pubsubpb.DeleteSnapshotRequest) (*emptypb.Empty, error) {
	if err := checkName(resource.Snapshot, req.GetSnapshot()); err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, s.Snapshots.DeleteSnapshot(req.GetSnapshot())
}

func (s *subscriber) Seek(_ context.Context, req *pubsubpb.SeekRequest) (*pubsubpb.SeekResponse, error) {
	name := req.GetSubscription()
	err := checkName(resource.Subscription, name)
	switch {
	case err != nil:
	case req.GetTime().IsValid():
		err = s.Seeker.SeekToTime(name, req.GetTime().AsTime())
	case req.GetSnapshot() == "":
		err = invalid("give a time or a snapshot to seek to")
	default:
		err = cmp.Or(require(s.Source, capability.Snapshots, "Seek to a snapshot"), checkName(resource.Snapshot, req.GetSnapshot()))
		if err == nil {
			err = s.Snapshots.SeekToSnapshot(name, req.GetSnapshot())
		}
	}
	return &pubsubpb.SeekResponse{}, err
}
