// Package timeq is a queue of values that become due at set times.
package timeq

import (
	"container/heap"
	"iter"
	"slices"
	"time"
)

// A Queue yields its values earliest first. The zero value is empty.
type Queue[T any] struct{ entries entries[T] }

// Len is the number of values.
func (q *Queue[T]) Len() int { return len(q.entries) }

// Push adds a value.
func (q *Queue[T]) Push(due time.Time, value T) {
	q.entries = append(q.entries, entry[T]{due, value})
	heap.Fix(&q.entries, len(q.entries)-1)
}

// Next is when the earliest value is due, or the zero time if there is none.
func (q *Queue[T]) Next() time.Time {
	if len(q.entries) == 0 {
		return time.Time{}
	}
	return q.entries[0].due
}

// PopDue removes the earliest value if it is due at now.
func (q *Queue[T]) PopDue(now time.Time) (value T, ok bool) {
	if len(q.entries) == 0 || q.entries[0].due.After(now) {
		return value, false
	}
	value = q.entries[0].value
	heap.Pop(&q.entries)
	return value, true
}

// PopLate removes one of the later values from a queue that is not empty.
func (q *Queue[T]) PopLate() T {
	value := q.entries[len(q.entries)-1].value
	q.entries.Pop()
	return value
}

// Remove takes out the values that match, and returns them.
func (q *Queue[T]) Remove(match func(T) bool) (removed []T) {
	q.entries = slices.DeleteFunc(q.entries, func(e entry[T]) bool {
		if !match(e.value) {
			return false
		}
		removed = append(removed, e.value)
		return true
	})
	heap.Init(&q.entries)
	return removed
}

type entry[T any] struct {
	due   time.Time
	value T
}

// entries is a heap.Interface. Queue reads and appends values itself, so that
// they never pass through an interface.
type entries[T any] []entry[T]

func (h *entries[T]) Len() int           { return len(*h) }
func (h *entries[T]) Less(i, j int) bool { return (*h)[i].due.Before((*h)[j].due) }
func (h *entries[T]) Swap(i, j int)      { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *entries[T]) Push(any)           { panic("timeq: use Queue.Push") }

func (h *entries[T]) Pop() any {
	*h = slices.Delete(*h, len(*h)-1, len(*h))
	return nil
}

// All yields the values, in no order.
func (q *Queue[T]) All() iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, e := range q.entries {
			if !yield(e.value) {
				return
			}
		}
	}
}
