package deadletter

import (
	"maps"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sidepost/sidepost/message"
)

const subscription = "projects/shop/subscriptions/orders"

func TestLetterReplacesTheHistoryOfAnEarlierTrip(t *testing.T) {
	m := message.Message{
		ID: "7", Data: []byte("x"), OrderingKey: "k",
		Attributes:  message.FromMap(map[string]string{"own": "1", TransformError: "old", DeliveryCount: "9"}),
		PublishTime: time.Date(2030, 1, 2, 4, 4, 5, 123e6, time.FixedZone("", 3600)),
	}
	letter := Letter(&m, subscription, 5, Cause{Reason: "no good"})
	want := map[string]string{
		"own": "1", DeliveryCount: "5", DeliveryError: "no good", Subscription: "orders", Project: "shop", MessageID: "7",
		PublishTime: "2030-01-02T03:04:05.123+00:00",
	}
	if !maps.Equal(letter.Attributes.Map(), want) || string(letter.Data) != "x" || letter.OrderingKey != "k" {
		t.Errorf("got %+v", letter)
	}
}

func TestFitKeepsWhatARedriveNeeds(t *testing.T) {
	crowded := message.Message{ID: "7"}
	for i := range message.MaxAttributes - 2 {
		crowded.Attributes = crowded.Attributes.With(strconv.Itoa(i), "v")
	}
	letter := Letter(&crowded, subscription, 5, Cause{Reason: "\xff" + strings.Repeat("é", 1000), Transform: true})
	if reason, _ := letter.Attributes.Get(TransformError); len(reason) != 1023 {
		t.Errorf("the reason has %d bytes", len(reason))
	}
	letter = Fit(letter, WithinLimits)
	if err := letter.Check(); err != nil || !From(&letter, subscription) || Anonymous(&letter) || Revive(&letter).ID != "7" {
		t.Errorf("got %v, %v", letter.Attributes, err)
	}

	large := message.Message{Data: make([]byte, message.MaxRequestBytes-100)}
	if letter := Fit(Letter(&large, subscription, 5, Cause{Reason: "no good"}), WithinLimits); letter.Size() != large.Size() || !Anonymous(&letter) {
		t.Errorf("a message at the limit grew to %d bytes", letter.Size())
	}
}

func TestLetterWithoutAnIDRevivesUnderOneThatNoMessageHas(t *testing.T) {
	letter := message.Message{ID: "7", PublishTime: time.UnixMilli(1500), Data: []byte("x")}
	if got := Revive(&letter).ID; got != "letter-7-1500" {
		t.Errorf("got ID %q", got)
	}
}

func TestKindHidesWhatVariesButNotTheStatus(t *testing.T) {
	for reason, want := range map[string]string{
		"the endpoint replied 422: order a1b2-c3 has 7 lines": "the endpoint replied 422: order # has # lines",
		`"12x" is not INT64 – café`:                           `"#" is not INT64 – café`,
	} {
		if got := Kind(reason); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
