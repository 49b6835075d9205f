package verbs

import "github.com/softrdma/softrdma/roce"

// Counters are the totals of a device or a QP since it was made.
type Counters struct {
	PacketsSent, PacketsReceived uint64
	BytesSent, BytesReceived     uint64 // of payload

	Retransmitted uint64 // request packets that were sent again
	Timeouts      uint64
	ImpliedNaks   uint64 // retries because a later response showed that one was lost
	Duplicates    uint64 // requests that arrived again

	SequenceNaksSent, SequenceNaksReceived uint64
	RNRNaksSent, RNRNaksReceived           uint64
	FatalNaksSent, FatalNaksReceived       uint64

	MarkedPackets          uint64 // arrived with a congestion mark
	CNPsSent, CNPsReceived uint64

	// Drops counts dropped packets by cause, such as "bad-icrc". Causes that never occurred are absent.
	Drops map[string]uint64
}

// Counters returns the device's totals, also after Close. A system device
// gives an error that matches [errors.ErrUnsupported].
func (d *Device) Counters() (Counters, error) { return newCounters(d.backend.Counters()) }

// Counters returns the QP's totals, as [Device.Counters] does the device's.
func (qp *QP) Counters() (Counters, error) { return newCounters(qp.backend.Counters()) }

func newCounters(c roce.Counters, err error) (Counters, error) {
	if err != nil {
		return Counters{}, err
	}
	drops := make(map[string]uint64)
	for counter, value := range c.All() {
		if counter.IsDrop() && value > 0 {
			drops[counter.String()] = value
		}
	}
	return Counters{
		PacketsSent: c.Get(roce.PacketsSent), PacketsReceived: c.Get(roce.PacketsReceived),
		BytesSent: c.Get(roce.BytesSent), BytesReceived: c.Get(roce.BytesReceived),
		Retransmitted: c.Get(roce.Retransmitted), Timeouts: c.Get(roce.Timeouts),
		ImpliedNaks: c.Get(roce.ImpliedNaks), Duplicates: c.Get(roce.Duplicates),
		SequenceNaksSent: c.Get(roce.SequenceNaksSent), SequenceNaksReceived: c.Get(roce.SequenceNaksReceived),
		RNRNaksSent: c.Get(roce.RNRNaksSent), RNRNaksReceived: c.Get(roce.RNRNaksReceived),
		FatalNaksSent: c.Get(roce.FatalNaksSent), FatalNaksReceived: c.Get(roce.FatalNaksReceived),
		MarkedPackets: c.Get(roce.MarkedPackets), CNPsSent: c.Get(roce.CNPsSent), CNPsReceived: c.Get(roce.CNPsReceived),
		Drops: drops,
	}, nil
}
