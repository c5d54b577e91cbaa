package recycle

import (
	"bytes"
	"testing"
)

func TestEachSizeHasOneSnugClass(t *testing.T) {
	capacities := map[int]int{}
	for size := 0; size < 32<<20; size += 1 + size/1000 {
		class, capacity := classOf(size)
		if capacity < size || size > smallest && (capacity-size)*5 > capacity {
			t.Fatalf("%d bytes get a capacity of %d", size, capacity)
		}
		if known, ok := capacities[class]; ok && known != capacity {
			t.Fatalf("class %d holds both %d and %d bytes", class, known, capacity)
		}
		capacities[class] = capacity
		if back, _ := classOf(capacity); back != class {
			t.Fatalf("a buffer of class %d goes back to class %d", class, back)
		}
	}
}

func TestPoolTakesNoBufferOfAnotherSize(t *testing.T) {
	Put(make([]byte, 1000))
	if got := len(Get(1024)); got != 1024 {
		t.Errorf("got %d bytes", got)
	}
}

func TestSharedMemoryLastsUntilItsLastUser(t *testing.T) {
	want := bytes.Repeat([]byte("x"), 4096)
	b := append(Get(len(want))[:0], want...)
	shared := Share(b).Claim().Claim()
	for range 2 {
		shared.Release()
		clear(Get(len(want)))
		if !bytes.Equal(b, want) {
			t.Fatal("the memory was reused while it had a user")
		}
	}
}
