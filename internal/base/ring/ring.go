// Package ring holds a first-in, first-out queue that grows as needed and
// allocates nothing once it has reached its working size.
package ring

// A Place is the number of an item.
type Place uint64

// A Ring numbers its items from 0 in the order of their arrival, and an item
// keeps its number. The zero value is empty.
type Ring[T any] struct {
	items      []T // a power of two of them
	head, tail Place
}

// Len returns the number of items.
func (r *Ring[T]) Len() int { return int(r.tail - r.head) }

// Head returns the number of the oldest item.
func (r *Ring[T]) Head() Place { return r.head }

// Tail returns the number that the next item will get.
func (r *Ring[T]) Tail() Place { return r.tail }

// At returns the item with a number from Head up to Tail. The pointer is valid until the next Push.
func (r *Ring[T]) At(i Place) *T { return &r.items[i&Place(len(r.items)-1)] }

// Front returns the oldest item.
func (r *Ring[T]) Front() *T { return r.At(r.head) }

// Push adds an item for the caller to fill. It may hold what an earlier item
// left, so that the caller can use that item's buffers again.
func (r *Ring[T]) Push() *T {
	if r.Len() == len(r.items) {
		old := *r
		r.items = make([]T, max(2*len(old.items), 1))
		for i := r.head; i < r.tail; i++ {
			*r.At(i) = *old.At(i)
		}
	}
	r.tail++
	return r.At(r.tail - 1)
}

// Pop removes the oldest item.
func (r *Ring[T]) Pop() { r.head++ }

// Take removes and returns the oldest item, and keeps no reference to it.
func (r *Ring[T]) Take() T {
	var item T
	item, *r.Front() = *r.Front(), item
	r.head++
	return item
}

// Truncate removes the items from number i on.
func (r *Ring[T]) Truncate(i Place) { r.tail = i }
