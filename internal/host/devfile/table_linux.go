package devfile

import (
	"iter"
)

// A Table names objects by small numbers, from 1 up. Its zero value is empty.
type Table[T any] struct {
	objects []*T // by handle less 1
	free    []uint32
}

// Add returns a handle for an object. Handles never exceed the largest Len.
func (t *Table[T]) Add(object *T) uint32 {
	if n := len(t.free); n > 0 {
		handle := t.free[n-1]
		t.free = t.free[:n-1]
		t.objects[handle-1] = object
		return handle
	}
	t.objects = append(t.objects, object)
	return uint32(len(t.objects))
}

// Get returns the object with a handle, or nil.
func (t *Table[T]) Get(handle uint32) *T {
	if handle-1 >= uint32(len(t.objects)) {
		return nil
	}
	return t.objects[handle-1]
}

// Remove frees a handle that is in use.
func (t *Table[T]) Remove(handle uint32) {
	t.objects[handle-1] = nil
	t.free = append(t.free, handle)
}

// Len returns the number of objects.
func (t *Table[T]) Len() int { return len(t.objects) - len(t.free) }

// All yields the objects in the order of their handles. They may be removed meanwhile.
func (t *Table[T]) All() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for _, object := range t.objects {
			if object != nil && !yield(object) {
				return
			}
		}
	}
}
