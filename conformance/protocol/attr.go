package protocol

import (
	"encoding/json"
	"fmt"

	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
)

// Attr is some of a QP's attributes. In JSON it is an object with only those in the mask.
type Attr struct {
	Values verbs.QPAttr
	Mask   verbs.AttrMask
}

// An attribute is one field of a [verbs.QPAttr].
type attribute struct {
	name   string
	bit    verbs.AttrMask
	copy   func(to, from *verbs.QPAttr)
	encode func(*verbs.QPAttr) ([]byte, error)
	decode func(*verbs.QPAttr, []byte) error
}

func field[T any](name string, bit verbs.AttrMask, in func(*verbs.QPAttr) *T) attribute {
	return attribute{
		name, bit,
		func(to, from *verbs.QPAttr) { *in(to) = *in(from) },
		func(a *verbs.QPAttr) ([]byte, error) { return json.Marshal(in(a)) },
		func(a *verbs.QPAttr, text []byte) error { return json.Unmarshal(text, in(a)) },
	}
}

var attributes = []attribute{
	field("state", verbs.AttrState, func(a *verbs.QPAttr) *state { return (*state)(&a.State) }),
	field("notify_drained", verbs.AttrNotifyDrained, func(a *verbs.QPAttr) *bool { return &a.NotifyDrained }),
	field("access", verbs.AttrAccess, func(a *verbs.QPAttr) *Access { return (*Access)(&a.Access) }),
	field("qkey", verbs.AttrQKey, func(a *verbs.QPAttr) *uint32 { return &a.QKey }),
	field("path", verbs.AttrPath, func(a *verbs.QPAttr) *Path { return (*Path)(&a.Path) }),
	field("mtu", verbs.AttrMTU, func(a *verbs.QPAttr) *int { return &a.MTU }),
	field("dest_qpn", verbs.AttrDestQPN, func(a *verbs.QPAttr) *uint32 { return &a.DestQPN }),
	field("send_psn", verbs.AttrSendPSN, func(a *verbs.QPAttr) *wire.PSN { return &a.SendPSN }),
	field("recv_psn", verbs.AttrRecvPSN, func(a *verbs.QPAttr) *wire.PSN { return &a.RecvPSN }),
	field("timeout", verbs.AttrTimeout, func(a *verbs.QPAttr) *uint8 { return &a.Timeout }),
	field("retry_count", verbs.AttrRetryCount, func(a *verbs.QPAttr) *uint8 { return &a.RetryCount }),
	field("rnr_retry", verbs.AttrRNRRetry, func(a *verbs.QPAttr) *uint8 { return &a.RNRRetry }),
	field("min_rnr_timer", verbs.AttrMinRNRTimer, func(a *verbs.QPAttr) *uint8 { return &a.MinRNRTimer }),
	field("read_depth", verbs.AttrReadDepth, func(a *verbs.QPAttr) *uint8 { return &a.ReadDepth }),
	field("peer_read_depth", verbs.AttrPeerReadDepth, func(a *verbs.QPAttr) *uint8 { return &a.PeerReadDepth }),
}

// IsZero reports whether the mask is empty.
func (a Attr) IsZero() bool { return a.Mask == 0 }

// Apply copies the attributes in the mask, and returns the names of those that it has changed.
func (a Attr) Apply(to *verbs.QPAttr) (changed []string) {
	for _, f := range attributes {
		if before := *to; a.Mask&f.bit != 0 {
			if f.copy(to, &a.Values); *to != before {
				changed = append(changed, f.name)
			}
		}
	}
	return changed
}

// MarshalJSON writes the attributes in the mask.
func (a Attr) MarshalJSON() (text []byte, err error) {
	object := map[string]json.RawMessage{}
	for _, f := range attributes {
		if a.Mask&f.bit != 0 {
			if object[f.name], err = f.encode(&a.Values); err != nil {
				return nil, err
			}
		}
	}
	return json.Marshal(object)
}

// UnmarshalJSON sets the mask to the attributes that are there.
func (a *Attr) UnmarshalJSON(text []byte) error {
	var object map[string]json.RawMessage
	if err := json.Unmarshal(text, &object); err != nil {
		return err
	}
	*a = Attr{}
	for _, f := range attributes {
		if value, ok := object[f.name]; ok && string(value) != "null" {
			if err := f.decode(&a.Values, value); err != nil {
				return fmt.Errorf("the attribute %s: %w", f.name, err)
			}
			a.Mask |= f.bit
		}
	}
	return nil
}
