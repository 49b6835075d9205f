package nic

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/softrdma/softrdma/wire"
)

func TestDropsAreExplainedAtALimitedRate(t *testing.T) {
	onBench(t, func(b *bench) {
		var said []string
		b.Lock()
		b.config.Explain = func(text string) { said = append(said, text) }
		b.Unlock()
		expect := func(opcode wire.Opcode, qpn uint32, psn wire.PSN, want string) {
			b.Helper()
			p := wire.Packet{IP: wire.IP{Src: there, Dst: here, HopLimit: 64}}
			p.BTH = wire.BTH{Opcode: opcode, PKey: wire.DefaultPKey, DestQP: qpn, PSN: psn}
			b.cable.change(func() { b.cable.inbox = append(b.cable.inbox, p.Append(nil), p.Append(nil)) })
			b.cable.Wake()
			synctest.Wait()
			b.Lock()
			defer b.Unlock()
			if len(said) != min(len(want), 1) || !strings.Contains(strings.Join(said, ""), want) {
				b.Errorf("two %v drew %q, want %q", opcode, said, want)
			}
			said = nil
		}
		ours := b.qp.Number()
		expect(wire.RCAck, 5, 0, "")         // late, for a QP that is gone
		expect(wire.RCSendOnly, ours, 0, "") // no receive yet
		expect(wire.RCWriteOnly, 5, 0, "there is no QP 0x000005: the device expects QP ")
		expect(wire.RCWriteOnly, 6, 0, "")
		expect(wire.RCWriteOnly, ours, 9, "expects PSN 0 ")
		expect(wire.RCWriteOnly, ours, wire.MaxPSN, "makes it a duplicate")
		time.Sleep(dropInterval)
		expect(wire.RCWriteOnly, 6, 0, "there is no QP 0x000006")
	})
}

func TestAMissingDFIsNamedOnALinkThatHidesIt(t *testing.T) {
	p := wire.Packet{IP: wire.IP{Src: there, Dst: here, HopLimit: 64, ID: 77, MayFragment: true}}
	sent := p.Append(nil)
	p.ID, p.MayFragment = 0, false // as the link rebuilds the header
	seen := p.Append(nil)
	copy(seen[len(seen)-wire.ICRCLen:], sent[len(sent)-wire.ICRCLen:])
	n := &NIC{info: wire.LinkInfo{HidesID: true}}
	n.watchDrops()
	accepted := recoverID(seen)
	if got := n.explainICRC(n.drops.doctor.Diagnose(seen), &p); accepted || !strings.HasPrefix(got, "DF is missing") {
		t.Errorf("accepted: %v; explained as %q", accepted, got)
	}
}
