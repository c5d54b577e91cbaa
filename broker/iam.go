package broker

import (
	"bytes"
	"encoding/binary"

	"cloud.google.com/go/iam/apiv1/iampb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/sidepost/sidepost/rules/relation"
)

// unsetEtag is the etag of a policy that was never set: "ACAB" in JSON, as at Google.
const unsetEtag = "\x00\x20\x01"

// Policy returns the IAM policy of a topic, subscription, snapshot or schema.
func (b *Broker) Policy(name string) (*iampb.Policy, error) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	_, policy, err := b.policy(name)
	return policy, err
}

// UpdatePolicy edits a policy and gives it a new etag. If an etag is given, it
// must be the current one.
func (b *Broker) UpdatePolicy(name string, etag []byte, edit func(*iampb.Policy) error) (*iampb.Policy, error) {
	b.writing.Lock()
	defer b.writing.Unlock()
	id, policy, err := b.policy(name)
	if err != nil {
		return nil, err
	}
	if len(etag) > 0 && !bytes.Equal(etag, policy.GetEtag()) {
		return nil, status.Errorf(codes.Aborted, "the policy of %s has changed since that etag; get it again and repeat the edit", name)
	}
	if err := edit(policy); err != nil {
		return nil, err
	}
	policy.Etag = binary.BigEndian.AppendUint64(nil, b.lastID.next())
	return policy, b.change(func() { b.policies[id] = proto.CloneOf(policy) }, write{policiesBucket, id, resourceField(policy)})
}

// policy returns a resource's ID and a copy of its policy.
func (b *Broker) policy(name string) (id uint64, policy *iampb.Policy, err error) {
	if t, ok := b.topics[name]; ok {
		id = t.id
	} else if s, ok := b.subscriptions[name]; ok {
		id = s.id
	} else if s, ok := b.snapshots[name]; ok {
		id = s.id
	} else if s, ok := b.schemas[name]; ok {
		id = s.id
	} else {
		return 0, nil, relation.NotFound("resource", name)
	}
	if policy, ok := b.policies[id]; ok {
		return id, proto.CloneOf(policy), nil
	}
	return id, &iampb.Policy{Etag: []byte(unsetEtag)}, nil
}

func (b *Broker) loadPolicy(id uint64, value []byte) error {
	b.policies[id] = &iampb.Policy{}
	_, err := readResource(value, b.policies[id])
	return err
}
