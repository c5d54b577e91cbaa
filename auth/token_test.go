package auth

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

func TestTokenIsRenewedBeforeItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := must(NewIssuer(IssuerOptions{URL: "https://id.test"})).Tokens(account, audience)
		seen := map[string]bool{}
		for range 170 {
			token := must(source.Token(t.Context()))
			seen[token] = true
			var claims jwt.RegisteredClaims
			if _, _, err := jwt.NewParser().ParseUnverified(token, &claims); err != nil {
				t.Fatal(err)
			}
			if left := time.Until(claims.ExpiresAt.Time); left < 10*time.Minute {
				t.Fatalf("got a token with %v left", left)
			}
			time.Sleep(time.Minute)
		}
		if len(seen) != 4 {
			t.Errorf("got %d tokens in under three hours, want 4", len(seen))
		}
	})
}

func TestFailingRenewalStallsNobodyWhileTheTokenIsValid(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int64
		errDown := errors.New("down")
		source := &cache{mint: func(context.Context) (string, time.Time, error) {
			n := calls.Add(1)
			time.Sleep(5 * time.Second)
			if n > 1 {
				return "", time.Time{}, errDown
			}
			return strconv.FormatInt(n, 10), time.Now().Add(time.Hour), nil
		}}
		var wg sync.WaitGroup
		for range 50 {
			wg.Go(func() { must(source.Token(t.Context())) })
		}
		wg.Wait()

		time.Sleep(50 * time.Minute)
		for range 60 {
			start := time.Now()
			if token, err := source.Token(t.Context()); token != "1" || time.Since(start) > 0 {
				t.Fatalf("got %q, %v after %v; want the first token at once", token, err, time.Since(start))
			}
			time.Sleep(time.Second)
		}
		if n := calls.Load(); n < 3 || n > 6 {
			t.Errorf("%d tokens were asked for, want one and a few spaced renewals", n)
		}

		time.Sleep(10 * time.Minute)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := source.Token(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("an impatient caller got %v", err)
		}
		if _, err := source.Token(t.Context()); !errors.Is(err, errDown) {
			t.Errorf("after expiry got %v, want the renewal's error", err)
		}
	})
}
