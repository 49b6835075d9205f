package protocol

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// A Uint64 is a string in JSON, because JavaScript rounds a number above 2⁵³.
type Uint64 uint64

// MarshalText writes hexadecimal digits after "0x".
func (n Uint64) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "%#x", uint64(n)), nil }

// UnmarshalText also reads decimal digits.
func (n *Uint64) UnmarshalText(text []byte) error {
	digits, base := string(text), 10
	if rest, ok := strings.CutPrefix(digits, "0x"); ok {
		digits, base = rest, 16
	}
	value, err := strconv.ParseUint(digits, base, 64)
	if err != nil {
		return fmt.Errorf(`%.40q is no 64-bit number, such as "0x1f" or "31"`, text)
	}
	*n = Uint64(value)
	return nil
}

// A Duration is a [time.Duration]. In JSON it is a [Uint64] of nanoseconds.
type Duration time.Duration

// MarshalText writes the nanoseconds. A negative duration counts as 0.
func (d Duration) MarshalText() ([]byte, error) { return Uint64(max(d, 0)).MarshalText() }

// UnmarshalText reads the nanoseconds.
func (d *Duration) UnmarshalText(text []byte) error {
	var n Uint64
	if err := n.UnmarshalText(text); err != nil {
		return err
	}
	if n > math.MaxInt64 {
		return fmt.Errorf("%d ns is too long a time: the limit is 2⁶³-1", n)
	}
	*d = Duration(n)
	return nil
}

// Bytes are a string of hexadecimal digits in JSON.
type Bytes []byte

// MarshalText writes two digits for each byte.
func (b Bytes) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, b), nil }

// UnmarshalText reads two digits for each byte.
func (b *Bytes) UnmarshalText(text []byte) (err error) {
	*b, err = hex.AppendDecode(nil, text)
	return err
}

// A vocabulary names the values of one type.
type vocabulary[T comparable] struct {
	what  string
	names map[T]string
}

func (v vocabulary[T]) name(value T) ([]byte, error) {
	if name, ok := v.names[value]; ok {
		return []byte(name), nil
	}
	return nil, fmt.Errorf("the protocol has no name for the %s %#v", v.what, value)
}

func (v vocabulary[T]) parse(text []byte, into *T) error {
	for value, name := range v.names {
		if name == string(text) {
			*into = value
			return nil
		}
	}
	return fmt.Errorf("%.40q is no %s: use one of %s", text, v.what, strings.Join(slices.Sorted(maps.Values(v.names)), ", "))
}

// These are the types of package verbs, with names in JSON.
type (
	// A Transport is a [wire.Transport].
	Transport wire.Transport
	// An Op is a [verbs.Op].
	Op verbs.Op
	// A Status is a [verbs.Status].
	Status verbs.Status
	// An EventKind is a [verbs.EventKind].
	EventKind verbs.EventKind
	// Access is a [verbs.Access]. In JSON it is a list of names.
	Access verbs.Access

	state verbs.State
)

// OtherError stands for any failure that has no name of its own. It is libibverbs's general error.
const OtherError Status = 21

var (
	transports = vocabulary[wire.Transport]{"transport", map[wire.Transport]string{wire.RC: "rc", wire.UC: "uc", wire.UD: "ud"}}

	ops = vocabulary[verbs.Op]{"operation", map[verbs.Op]string{
		verbs.OpSend: "send", verbs.OpWrite: "write", verbs.OpRead: "read", verbs.OpCompareSwap: "compare-swap",
		verbs.OpFetchAdd: "fetch-add", verbs.OpBind: "bind", verbs.OpInvalidate: "invalidate", verbs.OpFlush: "flush",
		verbs.OpAtomicWrite: "atomic-write", verbs.OpRecv: "receive", verbs.OpRecvWrite: "receive-write",
	}}
	statuses = vocabulary[verbs.Status]{"status", map[verbs.Status]string{
		verbs.Success: "success", verbs.LocalLengthError: "local-length", verbs.LocalQPError: "local-qp",
		verbs.LocalProtectionError: "local-protection", verbs.Flushed: "flushed", verbs.WindowBindError: "window-bind",
		verbs.BadResponse: "bad-response", verbs.LocalAccessError: "local-access",
		verbs.RemoteInvalidRequest: "remote-invalid-request", verbs.RemoteAccessError: "remote-access",
		verbs.RemoteOperationError: "remote-operation", verbs.RetryExceeded: "retry-exceeded",
		verbs.RNRRetryExceeded: "rnr-retry-exceeded", verbs.Status(OtherError): "other",
	}}
	eventKinds = vocabulary[verbs.EventKind]{"event", map[verbs.EventKind]string{
		verbs.EventCQError: "cq-error", verbs.EventQPFatal: "qp-fatal", verbs.EventQPRequestError: "qp-request-error",
		verbs.EventQPAccessError: "qp-access-error", verbs.EventCommEstablished: "established",
		verbs.EventSQDrained: "sq-drained", verbs.EventSRQLimit: "srq-limit", verbs.EventLastWQE: "last-wqe",
	}}
	states = vocabulary[verbs.State]{"state", map[verbs.State]string{
		verbs.StateReset: "reset", verbs.StateInit: "init", verbs.StateRTR: "rtr", verbs.StateRTS: "rts",
		verbs.StateSQD: "sqd", verbs.StateSQE: "sqe", verbs.StateError: "error",
	}}
	rights = vocabulary[verbs.Access]{"access right", map[verbs.Access]string{
		verbs.LocalWrite: "local-write", verbs.RemoteWrite: "remote-write", verbs.RemoteRead: "remote-read",
		verbs.RemoteAtomic: "remote-atomic", verbs.WindowBind: "window-bind", verbs.ZeroBased: "zero-based",
		verbs.FlushGlobal: "flush-global", verbs.FlushPersistent: "flush-persistent",
	}}
)

// MarshalText writes the name.
func (t Transport) MarshalText() ([]byte, error) { return transports.name(wire.Transport(t)) }

// UnmarshalText reads the name.
func (t *Transport) UnmarshalText(text []byte) error {
	return transports.parse(text, (*wire.Transport)(t))
}

// MarshalText writes the name.
func (o Op) MarshalText() ([]byte, error) { return ops.name(verbs.Op(o)) }

// UnmarshalText reads the name.
func (o *Op) UnmarshalText(text []byte) error { return ops.parse(text, (*verbs.Op)(o)) }

// MarshalText writes the name, or that of [OtherError].
func (s Status) MarshalText() ([]byte, error) {
	if _, named := statuses.names[verbs.Status(s)]; !named {
		s = OtherError
	}
	return statuses.name(verbs.Status(s))
}

// UnmarshalText reads the name.
func (s *Status) UnmarshalText(text []byte) error { return statuses.parse(text, (*verbs.Status)(s)) }

// MarshalText writes the name.
func (k EventKind) MarshalText() ([]byte, error) { return eventKinds.name(verbs.EventKind(k)) }

// UnmarshalText reads the name.
func (k *EventKind) UnmarshalText(text []byte) error {
	return eventKinds.parse(text, (*verbs.EventKind)(k))
}

func (s state) MarshalText() ([]byte, error)     { return states.name(verbs.State(s)) }
func (s *state) UnmarshalText(text []byte) error { return states.parse(text, (*verbs.State)(s)) }

// MarshalJSON writes the names of the rights that have one.
func (a Access) MarshalJSON() ([]byte, error) {
	names := []string{}
	for _, right := range slices.Sorted(maps.Keys(rights.names)) {
		if verbs.Access(a)&right != 0 {
			names = append(names, rights.names[right])
		}
	}
	return json.Marshal(names)
}

// UnmarshalJSON reads a list of names.
func (a *Access) UnmarshalJSON(text []byte) error {
	var names []string
	if err := json.Unmarshal(text, &names); err != nil {
		return err
	}
	*a = 0
	for _, name := range names {
		var right verbs.Access
		if err := rights.parse([]byte(name), &right); err != nil {
			return err
		}
		*a |= Access(right)
	}
	return nil
}
