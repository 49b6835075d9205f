package roce

import (
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/wire"
)

// The largest values that fit the specification's fields.
const (
	maxRetries   = 7
	maxTimerCode = 31
)

// A doubt is about a value that the specification rules out and Linux accepts. A QP refuses
// the value with the fault or, if it is lenient, takes the value and explains the effect.
type doubt struct {
	fault  error
	effect string
}

// refused is the effect of a value that the device's model does not take at all.
const refused = ""

func unless(refuses bool, effect string) string {
	if refuses {
		return refused
	}
	return effect
}

// doubts judges the attributes in the mask by the specification alone.
func (a *QPAttr) doubts(from State, mask AttrMask) (found []doubt) {
	add := func(selected AttrMask, fault error, effect string) {
		if mask&selected != 0 && fault != nil {
			found = append(found, doubt{fault, effect})
		}
	}
	if a.CurrentState != from {
		add(AttrCurrentState, wrongCurrentState(a.CurrentState, from), "the QP changes state all the same")
	}
	if a.Path.Dst.IsMulticast() {
		add(AttrPath, refusal.Invalid("%v is a multicast address, which only UD can send to", a.Path.Dst), "nobody will receive its packets")
	}
	if a.DestQPN > wire.MulticastQPN {
		add(AttrDestQPN, refusal.Invalid("DEST_QPN is %#x: a QP number has 24 bits", a.DestQPN), "the low 24 bits count")
	}
	add(AttrRetryCount, refusal.InRange("RETRY_CNT", int(a.RetryCount), 0, maxRetries), "an adapter may keep only the low 3 bits")
	add(AttrRNRRetry, refusal.InRange("RNR_RETRY", int(a.RNRRetry), 0, maxRetries), "rxe retries for ever, and an adapter may keep only the low 3 bits")
	add(AttrMinRNRTimer, refusal.InRange("MIN_RNR_TIMER", int(a.MinRNRTimer), 0, maxTimerCode), "the low 5 bits count")
	return found
}

// doubts judges the attributes in the mask by what the device has.
func (d *Device) doubts(a *QPAttr, mask AttrMask) (found []doubt) {
	if mask&AttrMTU != 0 && a.MTU > d.mtu {
		fault := refusal.Invalid("PATH_MTU is %d, but the link's MTU of %d carries at most %d: lower the one or raise the other",
			a.MTU, d.config.Link.MTU, d.mtu)
		found = append(found, doubt{fault, unless(d.model.RefusesLargeMTU, "packets that are too long for the link will be lost")})
	}
	if mask&AttrPKeyIndex != 0 && a.PKeyIndex != 0 {
		fault := refusal.Invalid("PKEY_INDEX is %d: RoCE has only index 0", a.PKeyIndex)
		found = append(found, doubt{fault, unless(d.model.RefusesPKeyIndex, "rxe ignores the index, and adapters refuse it")})
	}
	return found
}

func wrongCurrentState(claimed, actual State) error {
	return refusal.Invalid("CUR_STATE says %v, but the QP is in %v", claimed, actual)
}
