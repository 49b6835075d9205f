package render

import (
	"bufio"
	"fmt"
	"net/netip"
	"strconv"

	"github.com/softrdma/softrdma/internal/link/icrc"
	"github.com/softrdma/softrdma/internal/tool/analyze"
	"github.com/softrdma/softrdma/internal/tool/analyze/dissect"
	"github.com/softrdma/softrdma/wire"
)

// A PacketList writes one line for each packet. Errors stay in its writer, for Flush to return.
type PacketList struct {
	Out   *bufio.Writer
	Style Style
	JSON  bool // each line is an object

	names   map[netip.Addr]string
	started bool
	line    []byte
}

// Add writes a packet's line.
func (l *PacketList) Add(p *analyze.Line) {
	if l.JSON {
		l.addJSON(p)
		return
	}
	const columns = "%7v %12s %4s  %-31s %-26s %7s "
	if !l.started {
		l.started = true
		fmt.Fprintln(l.Out, l.Style.paint(bold, fmt.Sprintf(columns+" Details", "Frame", "Time", "#", "From → To", "Packet", "PSN")))
	}
	connection, position, name := "-", "", p.Opcode.String()
	if p.Connection != 0 {
		connection = strconv.Itoa(p.Connection)
	}
	if p.HasPosition {
		if position = strconv.FormatInt(p.Position, 10); p.Position >= 0 {
			position = "+" + position
		}
	}
	if p.CM != nil {
		name = "CM"
	}
	b := fmt.Appendf(l.line[:0], columns, p.Frame, strconv.FormatFloat(p.Time.Seconds(), 'f', 6, 64),
		connection, l.name(p.Src)+" → "+l.name(p.Dst), name, position)
	b = l.appendRemarks(appendDetails(b, p), p)
	for b[len(b)-1] == ' ' {
		b = b[:len(b)-1]
	}
	b = append(b, '\n')
	_, _ = l.Out.Write(b)
	l.line = b
}

func (l *PacketList) name(host netip.Addr) string {
	const remembered = 1024
	name, known := l.names[host]
	if !known {
		if len(l.names)%remembered == 0 {
			l.names = map[netip.Addr]string{}
		}
		name = dissect.Name(host)
		l.names[host] = name
	}
	return name
}

func appendDetails(b []byte, p *analyze.Line) []byte {
	op := p.Opcode
	switch {
	case p.CM != nil:
		return fmt.Appendf(b, " %v", p.CM)
	case !p.HasPosition:
		b = fmt.Appendf(b, " qp=%#06x psn=%d", p.DestQP, uint32(p.PSN))
	}
	if op.Has(wire.HasPayload) {
		b = strconv.AppendInt(append(b, " bytes="...), int64(p.PayloadLen), 10)
	}
	if p.OnlyBTH {
		return append(b, " (headers cut off)"...)
	}
	if op.Has(wire.HasDETH) {
		b = fmt.Appendf(b, " from=%#06x qkey=%#x", p.DETH.SrcQP, p.DETH.QKey)
	}
	if op.Has(wire.HasRETH) {
		b = fmt.Appendf(b, " addr=%#x rkey=%#x length=%d", p.RETH.Addr, p.RETH.RKey, p.RETH.Length)
	}
	if a := p.AtomicETH; op.Has(wire.HasAtomicETH) {
		if b = fmt.Appendf(b, " addr=%#x rkey=%#x operand=%#x", a.Addr, a.RKey, a.SwapAdd); op == wire.RCCompareSwap {
			b = fmt.Appendf(b, " compare=%#x", a.Compare)
		}
	}
	if op.Has(wire.HasAETH) {
		if !p.AETH.Syndrome.IsAck() {
			b = fmt.Appendf(b, " %v", p.AETH.Syndrome)
		}
		b = strconv.AppendInt(append(b, " msn="...), int64(p.AETH.MSN), 10)
	}
	switch {
	case op.Has(wire.HasAtomicAck):
		b = fmt.Appendf(b, " found=%#x", p.AtomicAck)
	case op.Has(wire.HasImm):
		b = fmt.Appendf(b, " imm=%#x", p.Imm)
	case op.Has(wire.HasIETH):
		b = fmt.Appendf(b, " invalidate=%#x", p.IETH)
	}
	if p.AckReq && p.HasPosition {
		b = append(b, " ack-req"...)
	}
	return b
}

func (l *PacketList) appendRemarks(b []byte, p *analyze.Line) []byte {
	remark := func(colour, text string) { b = append(append(b, "  "...), l.Style.paint(colour, "["+text+"]")...) }
	switch {
	case p.Mark == analyze.AfterGap:
		remark(red, analyze.Count(p.Missing, "PSN")+" missing before it")
	case p.Mark.IsTrouble():
		remark(red, p.Mark.String())
	case p.Mark != analyze.Plain:
		remark(yellow, p.Mark.String())
	}
	switch {
	case p.Fault == icrc.OtherPort:
		remark(faint, "source port rewritten")
	case p.Fault == icrc.OtherID:
		remark(faint, "IPv4 ID rewritten")
	case p.Fault == icrc.OtherDF:
		remark(faint, "DF flag rewritten")
	case p.ICRC == dissect.Miscomputed:
		remark(red, p.Fault.String())
	case p.ICRC == dissect.Wrong && p.Mark != analyze.Damaged:
		remark(red, analyze.Damaged.String())
	}
	if p.Congested {
		remark(yellow, "ECN")
	}
	if p.File != "" {
		remark(faint, fmt.Sprintf("%s:%d, seen at %s", p.File, p.FileFrame, analyze.Count(int64(p.Points), "point")))
	}
	if p.Comment != "" {
		remark(blue, analyze.Printable(p.Comment))
	}
	return b
}
