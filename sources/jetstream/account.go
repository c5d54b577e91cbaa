package jetstream

import (
	"context"
	"fmt"
)

// An account may require every stream to reserve a size. Unless the settings give
// one, a topic takes a share of the account, and a bucket a share of that.
const (
	topicsPerAccount = 8
	bucketsPerTopic  = 16
	maxReservation   = 10 << 30
)

// readAccount sets b.reservation.
func (b *Broker) readAccount(ctx context.Context) error {
	account, err := b.js.AccountInfo(ctx)
	if err != nil {
		return err
	}
	tier, tiered := account.Tiers[fmt.Sprint("R", b.replicas())]
	copies := int64(1)
	if !tiered { // then each copy counts
		tier, copies = account.Tier, int64(b.replicas())
	}
	limits := tier.Limits
	if !limits.MaxBytesRequired {
		return nil
	}
	b.reservation = maxReservation
	if limits.MaxStore > 0 {
		b.reservation = min(b.reservation, limits.MaxStore/copies/topicsPerAccount)
	}
	if limits.StoreMaxStreamBytes > 0 {
		b.reservation = min(b.reservation, limits.StoreMaxStreamBytes)
	}
	if b.opts.MaxBytes == 0 {
		b.log.Info("the NATS account requires a size for each stream; SIDEPOST_MAX_DISK_BYTES changes it", "bytes_of_a_new_topic", b.reservation)
	}
	return nil
}
