package timeq

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestValuesComeOutInOrderOnceDue(t *testing.T) {
	at := func(second int) time.Time { return time.Unix(int64(second), 0) }
	var q Queue[int]
	for _, n := range rand.Perm(100) {
		q.Push(at(n), n)
	}
	odd := q.Remove(func(n int) bool { return n%2 == 1 })
	late := q.PopLate()

	var got, want []int
	for n, ok := q.PopDue(at(50)); ok; n, ok = q.PopDue(at(50)) {
		got = append(got, n)
	}
	for n := 0; n <= 50; n += 2 {
		if n != late {
			want = append(want, n)
		}
	}
	if !slices.Equal(got, want) || len(odd) != 50 || q.Len() != 49-len(got) || !q.Next().After(at(50)) {
		t.Errorf("got %v, want %v; %d are left", got, want, q.Len())
	}
}
