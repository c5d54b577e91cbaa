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
		Data: []byte("x"), OrderingKey: "k",
		Attributes:  message.FromMap(map[string]string{"own": "1", TransformError: "old", DeliveryCount: "9"}),
		PublishTime: time.Date(2030, 1, 2, 4, 4, 5, 123e6, time.FixedZone("", 3600)),
	}
	letter := Letter(&m, subscription, 5, Cause{Reason: "no good"})
	want := map[string]string{
		"own": "1", DeliveryCount: "5", DeliveryError: "no good", Subscription: "orders", Project: "shop",
		PublishTime: "2030-01-02T03:04:05.123+00:00",
	}
	if !maps.Equal(letter.Attributes.Map(), want) || string(letter.Data) != "x" || letter.OrderingKey != "k" {
		t.Errorf("got %+v", letter)
	}
}

func TestLetterAlwaysFits(t *testing.T) {
	crowded := message.Message{}
	for i := range message.MaxAttributes - 1 {
		crowded.Attributes = crowded.Attributes.With(strconv.Itoa(i), "v")
	}
	letter := Letter(&crowded, subscription, 5, Cause{Reason: "\xff" + strings.Repeat("é", 1000), Transform: true})
	reason, _ := letter.Attributes.Get(TransformError)
	if err := letter.Check(); err != nil || len(reason) != 1023 {
		t.Errorf("the reason has %d bytes: %v", len(reason), err)
	}

	large := message.Message{Data: make([]byte, message.MaxRequestBytes-100)}
	if letter := Letter(&large, subscription, 5, Cause{Reason: "no good"}); letter.Size() != large.Size() {
		t.Errorf("a message at the limit grew to %d bytes", letter.Size())
	}
}
