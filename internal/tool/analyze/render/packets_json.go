package render

import (
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/softrdma/softrdma/internal/tool/analyze"
	"github.com/softrdma/softrdma/internal/tool/analyze/dissect"
	"github.com/softrdma/softrdma/wire"
)

// A JSONPacket has the members of the headers that its opcode has, and no others.
// Numbers of 64 bits are hexadecimal strings, since many readers of JSON would round them.
type JSONPacket struct {
	Frame        int64           `json:"frame"`
	File         string          `json:"file,omitempty"`
	FileFrame    int64           `json:"file_frame,omitempty"`
	Points       int             `json:"points,omitempty"`
	Time         analyze.Seconds `json:"time"`
	Connection   int             `json:"connection,omitempty"`
	From         string          `json:"from"`
	To           string          `json:"to"`
	Opcode       string          `json:"opcode"`
	QP           uint32          `json:"qp"`
	PSN          uint32          `json:"psn"`
	Position     *int64          `json:"position,omitempty"`
	AckReq       bool            `json:"ack_req"`
	Bytes        int             `json:"bytes"`
	SrcPort      uint16          `json:"src_port"`
	DSCP         uint8           `json:"dscp"`
	ECN          uint8           `json:"ecn"`
	VLAN         *uint16         `json:"vlan,omitempty"`
	VLANPriority *uint8          `json:"vlan_priority,omitempty"`
	ICRC         string          `json:"icrc"`

	SrcQP      *uint32 `json:"src_qp,omitempty"`
	QKey       *uint32 `json:"qkey,omitempty"`
	VA         string  `json:"va,omitempty"`
	RKey       *uint32 `json:"rkey,omitempty"`
	Length     *uint32 `json:"length,omitempty"`
	Syndrome   string  `json:"syndrome,omitempty"`
	MSN        *uint32 `json:"msn,omitempty"`
	Imm        *uint32 `json:"imm,omitempty"`
	Invalidate *uint32 `json:"invalidate,omitempty"`
	CM         string  `json:"cm,omitempty"`

	Note    string `json:"note,omitempty"`
	Missing int64  `json:"missing,omitempty"`
	Comment string `json:"comment,omitempty"`
}

func (l *PacketList) addJSON(p *analyze.Line) {
	j := JSONPacket{
		Frame: p.Frame, File: p.File, FileFrame: p.FileFrame, Points: p.Points, Time: analyze.Seconds(p.Time), Connection: p.Connection,
		From: l.name(p.Src), To: l.name(p.Dst), Opcode: p.Opcode.String(), QP: p.DestQP, PSN: uint32(p.PSN), AckReq: p.AckReq,
		Bytes: p.PayloadLen, SrcPort: p.SrcPort, DSCP: p.DSCP(), ECN: p.ECN(), ICRC: cmp.Or(verdicts[p.ICRC], "invalid"),
		Note: p.Mark.String(), Missing: p.Missing, Comment: analyze.Printable(p.Comment),
	}
	if p.HasPosition {
		j.Position = &p.Position
	}
	if p.Tagged {
		j.VLAN, j.VLANPriority = new(p.VLAN()), new(p.PCP())
	}
	if p.CM != nil {
		j.CM = p.CM.String()
	}
	if !p.OnlyBTH {
		j.addHeaders(&p.Headers)
	}
	_ = json.NewEncoder(l.Out).Encode(&j) // the error stays in Out
}

func (j *JSONPacket) addHeaders(h *wire.Headers) {
	switch op := h.Opcode; {
	case op.Has(wire.HasDETH):
		j.SrcQP, j.QKey = &h.DETH.SrcQP, &h.DETH.QKey
	case op.Has(wire.HasRETH):
		j.VA, j.RKey, j.Length = fmt.Sprintf("%#x", h.RETH.Addr), &h.RETH.RKey, &h.RETH.Length
	case op.Has(wire.HasAtomicETH):
		j.VA, j.RKey = fmt.Sprintf("%#x", h.AtomicETH.Addr), &h.AtomicETH.RKey
	case op.Has(wire.HasAETH):
		j.Syndrome, j.MSN = h.AETH.Syndrome.String(), &h.AETH.MSN
	}
	if h.Opcode.Has(wire.HasImm) {
		j.Imm = &h.Imm
	} else if h.Opcode.Has(wire.HasIETH) {
		j.Invalidate = &h.IETH
	}
}

var verdicts = map[dissect.Check]string{dissect.Valid: "valid", dissect.Unchecked: "unchecked"}
