package broker

import (
	"cmp"
	"fmt"

	"github.com/sidepost/sidepost/broker/seglog"
)

// load rebuilds the broker from state.db and the logs.
func (b *Broker) load() error {
	if err := cmp.Or(checkPageLengths(b.db), checkBucketNames(b.db)); err != nil {
		return err
	}
	withoutProgress := map[uint64]bool{}
	manifests := map[uint64]seglog.Manifest{}
	subscriptions := map[uint64]*Subscription{}
	ofSubscription := func(decode func(*Subscription, []byte) error) func(uint64, []byte) error {
		return func(id uint64, value []byte) error {
			if subscriptions[id] == nil {
				return b.damagedf("subscription %d is missing", id)
			}
			return decode(subscriptions[id], value)
		}
	}
	for _, step := range []struct {
		bucket string
		visit  func(id uint64, value []byte) error
	}{
		{manifestsBucket, func(id uint64, value []byte) error {
			var m seglog.Manifest
			err := m.Decode(value)
			manifests[id] = m
			return err
		}},
		{amendmentsBucket, func(id uint64, value []byte) error {
			m, found := manifests[id]
			if !found {
				return nil // loadTopic reports it
			}
			err := m.Amend(value)
			manifests[id] = m
			return err
		}},
		{topicsBucket, func(id uint64, value []byte) error { return b.loadTopic(id, value, manifests[id]) }},
		{numberingsBucket, b.loadNumbering},
		{subscriptionsBucket, func(id uint64, value []byte) (err error) {
			withoutProgress[id] = true
			subscriptions[id], err = b.loadSubscription(id, value)
			return err
		}},
		{progressBucket, ofSubscription(func(s *Subscription, value []byte) error {
			delete(withoutProgress, s.id)
			return s.loadProgress(value)
		})},
		{failuresBucket, ofSubscription((*Subscription).loadFailures)},
		{pausesBucket, ofSubscription(func(s *Subscription, _ []byte) error {
			s.paused.Store(true)
			return nil
		})},
		{intentsBucket, ofSubscription((*Subscription).loadIntents)},
		{snapshotsBucket, b.loadSnapshot},
		{policiesBucket, b.loadPolicy},
		{schemasBucket, b.loadSchema},
	} {
		err := b.each(step.bucket, func(id uint64, value []byte) error {
			b.lastID.note(id)
			return step.visit(id, value)
		})
		if err != nil {
			return err
		}
	}
	if len(withoutProgress) > 0 {
		return b.damagedf("the progress of a subscription is missing")
	}
	for _, s := range subscriptions {
		s.settleForwards()
		s.resumeLeases()
	}
	return b.checkNoStrayLogs()
}

// checkNoStrayLogs refuses a folder whose state is older than its logs. A new
// topic would otherwise take over, and empty, another's log.
func (b *Broker) checkNoStrayLogs() error {
	ids, err := b.logIDs()
	if err != nil {
		return err
	}
	for _, id := range ids {
		if b.logs[id] == nil {
			return fmt.Errorf("%s belongs to no topic in %s, which is lost or older than the logs; restore the whole folder from one backup, or run `sidepost repair` to keep the logs",
				b.logDir(id), b.statePath())
		}
	}
	return nil
}
