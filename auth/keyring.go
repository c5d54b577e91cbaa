package auth

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sidepost/sidepost/internal/textfile"
)

const (
	// keysMaxAge is how long receivers may cache the public keys. Google's verifiers
	// fetch them for every token without it, and with it see no new key until it runs out.
	keysMaxAge = 10 * time.Second
	// keyNotice also lets other replicas, which may serve the keys, read the same change.
	keyNotice = keysMaxAge + 5*time.Second
)

// A keyring is an Issuer's keys: those of a file, or else one of its own.
type keyring struct {
	file    *textfile.Watched[[]*signingKey]
	dataDir string

	mu      sync.Mutex
	keys    []*signingKey
	knownAt map[string]time.Time // by ID, when every receiver has the key
}

// current returns the key to sign with, and all to publish. The first signs, unless
// it is so new that a receiver may lack it and a later one is not.
func (r *keyring) current() (signer *signingKey, all []*signingKey, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.file != nil {
		keys, _ := r.file.Get()
		r.follow(keys)
	} else if r.keys == nil {
		key, err := ownKey(r.dataDir)
		if err != nil {
			return nil, nil, err
		}
		r.follow([]*signingKey{key})
	}
	known := slices.IndexFunc(r.keys, func(k *signingKey) bool { return !time.Now().Before(r.knownAt[k.id]) })
	return r.keys[max(known, 0)], r.keys, nil
}

func (r *keyring) follow(keys []*signingKey) {
	if slices.Equal(keys, r.keys) {
		return
	}
	knownAt := map[string]time.Time{}
	for _, key := range keys {
		at, listed := r.knownAt[key.id]
		if !listed && r.keys != nil {
			at = time.Now().Add(keyNotice)
		}
		knownAt[key.id] = at
	}
	r.keys, r.knownAt = keys, knownAt
}

// Problem says why the key file's present content is not in force. The Issuer may be nil.
func (i *Issuer) Problem() error {
	if i == nil || i.keyring.file == nil {
		return nil
	}
	if _, err := i.keyring.file.Get(); err != nil {
		return fmt.Errorf("the earlier keys of SIDEPOST_OIDC_KEY_FILE still stand: %w", err)
	}
	return nil
}
