// Package inside lets a public type offer calls to this module alone, with their types checked.
//
// The public type embeds a [Door] under an unexported alias, so that no name of it is visible:
//
//	type qpDoor = inside.Door[qpInside]
//	type QP struct{ qpDoor; ... }
//
// A package of this module then calls the exported methods of qpInside as inside.Of(qp).Backend().
// A configuration can hide settings in the same way: inside.Of(&config).Lenient = true.
package inside

// A Door leads to the calls of a T.
type Door[T any] struct{ calls T }

// New returns a door to the calls.
func New[T any](calls T) Door[T] { return Door[T]{calls} }

func (d *Door[T]) open() *T { return &d.calls } //nolint:unused // Of calls it

// A Holder is a value that embeds a [Door].
type Holder[T any] interface{ open() *T }

// Of returns what is behind the door that a value embeds.
func Of[T any](value Holder[T]) *T { return value.open() }
