package analyze_test

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/softrdma/softrdma/internal/tool/analyze"
	"github.com/softrdma/softrdma/internal/tool/analyze/lineup"
	"github.com/softrdma/softrdma/internal/tool/analyze/render"
	"github.com/softrdma/softrdma/wire"
)

// checkReport runs everything that the command can, and holds the report to what is true of any.
func checkReport(t *testing.T, file []byte) { checkReportOf(t, input("file", file)) }

func checkReportOf(t *testing.T, inputs ...lineup.Input) {
	plan, err := lineup.Survey(t.Context(), inputs)
	if err != nil {
		return
	}
	list := render.PacketList{Out: bufio.NewWriter(io.Discard)}
	report, err := analyze.New(analyze.Options{Trace: true, Remarks: true, Profile: true, Rules: true, OnPacket: list.Add}).Read(t.Context(), plan)
	if err != nil {
		return
	}
	if c := report.ICRC; c.Valid+c.Invalid+c.Unchecked != report.Packets.RDMA {
		t.Errorf("%+v for %d packets", c, report.Packets.RDMA)
	}
	for _, f := range report.Findings {
		if f.Count < 1 || f.Cost < 0 || f.Message == "" || strings.Contains(f.Cause, "%!") {
			t.Errorf("%+v", f)
		}
	}
	var summary strings.Builder
	_, err = json.Marshal(report)
	if err := errors.Join(err, report.Annotate(t.Context(), plan, io.Discard), render.Summary(&summary, report, false)); err != nil {
		t.Fatal(err)
	}
	if strings.ContainsFunc(summary.String(), func(c rune) bool { return c != '\n' && unicode.IsControl(c) }) {
		t.Errorf("a control character in %q", summary.String())
	}
}

func FuzzFile(f *testing.F) {
	for _, name := range []string{"cm-reject", "cm-sidr", "rc-ack-lost", "rc-fetch-add"} {
		f.Add(rxeCapture(name))
	}
	for _, test := range diagnoses {
		var s script
		test.write(&s)
		f.Add(s.file())
	}
	f.Fuzz(checkReport)
}

// nonsense turns any bytes into well-formed packets, which a fuzzer of files rarely gets past the ICRC.
func nonsense(choices []byte) []byte {
	opcodes := []wire.Opcode{
		wire.RCSendOnly, wire.RCSendOnly, wire.RCSendFirst, wire.RCWriteLast, wire.RCReadRequest, wire.RCReadRequest, wire.RCFetchAdd, wire.UCSendOnly,
		wire.RCAck, wire.RCAck, wire.RCAck, wire.RCReadResponseMiddle, wire.RCReadResponseLast, wire.RCAtomicAck, wire.CNP, wire.UDSendOnly,
	}
	syndromes := []wire.Syndrome{wire.Ack, wire.Ack, wire.Ack, wire.Ack, wire.NakSequence, wire.NakSequence, wire.RNRNak(1), wire.NakRemoteAccess}
	waits := []time.Duration{0, 0, 0, 0, time.Millisecond, timeout, 2 * time.Second, -time.Millisecond}
	comments := []string{1: "fault: drop (\x1b[2J)", 2: "refused: \x07", 7: ""}
	var s script
	for c := range slices.Chunk(choices[:len(choices)&^3], 4) {
		ends := [][2]netip.Addr{{hostA, hostB}, {hostB, hostA}, {hostA, hostB}, {hostA, hostA}}[c[0]>>6]
		op, qp, pos := opcodes[c[0]&15], uint32(2+c[0]>>4&1), int(c[1]&15)<<[]int{0, 0, 0, 0, 0, 1, 12, 20}[c[1]>>5]
		s.wait(waits[c[2]&7])
		if op == wire.UDSendOnly {
			id := uint32(c[1] & 1)
			s.cm(ends[0], ends[1], wire.CMReq+wire.CMKind(c[3]%9), wire.CMMessage{LocalID: id, RemoteID: id, QPN: qp, StartPSN: firstPSN, MTU: c[2] >> 4})
			continue
		}
		f := s.packet(ends[0], ends[1], qp, op, pos, size([]int{0, 256, 16, 64}[c[3]&1|c[1]>>3&2]), length(1<<(c[3]>>1&31)), func(p *wire.Packet) {
			if p.AETH.Syndrome = syndromes[c[2]>>5]; len(p.Payload) == 64 {
				p.Payload[1] = 0x40 // an NVMe command
			}
		})
		if f.dir = wire.Direction(c[2] >> 3 & 1); c[3]>>6 == 3 {
			f.comment = comments[c[2]&7]
			f.packet[len(f.packet)-1] ^= c[1] >> 4 & 1
		}
	}
	return s.file()
}

func FuzzPackets(f *testing.F) {
	random := rand.NewChaCha8([32]byte{})
	for i := range 60 {
		choices := make([]byte, 32*i)
		must(random.Read(choices))
		f.Add(choices)
	}
	f.Fuzz(func(t *testing.T, choices []byte) {
		checkReport(t, nonsense(choices))
		checkReportOf(t, input("a", nonsense(choices)), input("b", nonsense(choices[len(choices)/16*4:])), input("c", nonsense(choices[:len(choices)/2])))
	})
}
