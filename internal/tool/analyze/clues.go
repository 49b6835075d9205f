package analyze

import (
	"container/list"
	"sort"
	"time"

	"github.com/softrdma/softrdma/internal/base/ring"
	"github.com/softrdma/softrdma/wire"
)

const (
	// How many of a lane's latest packets are kept as evidence.
	requestClues, answerClues = 32, 8
	// answerWindow is how far a response may lie behind the furthest request.
	answerWindow = 1 << 16
)

// A clue is one packet of a lane that the connection manager did not pair.
type clue struct {
	frame    int64
	at       time.Duration
	psn      wire.PSN
	messages uint32 // the lane's count up to this request, or the response's MSN
	length   uint32 // that a READ asks for, or the response's payload
	op       wire.Opcode
	nak      bool
}

// clues are what the first stage knows about who a lane's peer can be.
type clues struct {
	requests ring.Ring[clue] // the latest that can draw a response, in the order of their PSNs
	answers  ring.Ring[clue]
	back     clue     // the latest request with which the sender went back
	cursor   wire.PSN // of the latest request
	messages uint32
	extent   int // how far before the lane's top its requests go

	troubles uint // responses that the peer, or the lack of one, does not explain
	shelf    shelf
	place    *list.Element // on the shelf
}

// addRequest reports whether the sender has gone back.
func (c *clues) addRequest(p *sighting, ahead int, first bool) (wentBack bool) {
	if !first {
		c.extent = min(max(c.extent+max(ahead, 0), -ahead), answerWindow)
	}
	wentBack, c.cursor = !first && p.PSN.Sub(c.cursor) <= 0, p.PSN
	last := p.Opcode.Has(wire.IsLast)
	if wentBack {
		c.back = clue{frame: p.frame, at: p.at, psn: p.PSN}
	}
	if ahead <= 0 || !last && !p.AckReq {
		return wentBack
	}
	if last {
		c.messages++
	}
	if c.requests.Len() == requestClues {
		c.requests.Pop()
	}
	*c.requests.Push() = clue{frame: p.frame, at: p.at, psn: p.PSN, messages: c.messages, length: p.RETH.Length, op: p.Opcode}
	return wentBack
}

func (c *clues) addAnswer(p *sighting) *clue {
	if c.answers.Len() == answerClues {
		c.answers.Pop()
	}
	answer := c.answers.Push()
	*answer = clue{frame: p.frame, at: p.at, psn: p.PSN, messages: p.AETH.MSN, length: uint32(p.PayloadLen), op: p.Opcode, nak: p.isNak()}
	return answer
}

func (p *sighting) isNak() bool {
	return p.Opcode.Has(wire.HasAETH) && !p.OnlyBTH && !p.AETH.Syndrome.IsAck()
}

// before returns the latest request whose PSN is not after psn, or nil if that is forgotten.
func (c *clues) before(psn wire.PSN) *clue {
	head := c.requests.Head()
	n := sort.Search(c.requests.Len(), func(i int) bool { return c.requests.At(head+ring.Place(i)).psn.Sub(psn) > 0 })
	if n == 0 {
		return nil
	}
	return c.requests.At(head + ring.Place(n-1))
}

// The doubt that each kind of evidence casts on a pairing. A difference of less than decisive only breaks a tie.
const (
	decisive = 4

	neverSent  = 16 // the response names a PSN that the lane has not sent
	wrongKind  = 12 // as when data answers a SEND
	notYetSent = 8
	ignoredAck = 5 // the sender repeats what was acknowledged
	otherMSN   = 4 // the MSN does not keep step with the messages
	otherPort  = 4
	itself     = 4
	unasked    = 2 // an ACK for a packet in the middle of a message
	slight     = 1
	obeyedNak  = -12 // the sender went back to the PSN of a NAK
)

// sent reports whether the PSN lies among the lane's requests.
func (l *lane) sent(psn wire.PSN) bool {
	ahead := psn.Sub(l.top)
	return l.hasRequests && ahead <= l.reach && ahead >= -l.clues.extent
}

// doubtAbout weighs one response against the lane's requests. It also returns the request with that very PSN.
func (l *lane) doubtAbout(answer *clue) (int, *clue) {
	if !l.sent(answer.psn) {
		return neverSent, nil
	}
	r := l.clues.before(answer.psn)
	if r == nil || answer.nak {
		return 0, nil
	}
	exact, isRead := r.psn == answer.psn, r.op == wire.RCReadRequest
	switch {
	case r.frame > answer.frame:
		return notYetSent, nil
	case answer.op.Has(wire.IsRead) && !isRead && !r.op.Has(wire.IsFlush|wire.IsAtomicWrite),
		answer.op == wire.RCReadResponseOnly && exact && isRead && r.length != answer.length && r.length != 0,
		answer.op == wire.RCAtomicAck && !r.op.Has(wire.IsAtomic),
		answer.op == wire.RCAck && exact && r.op.Has(wire.IsRead|wire.IsAtomic):
		return wrongKind, nil
	case exact:
		return 0, r
	case answer.op == wire.RCAck && !isRead:
		return unasked, nil
	}
	return 0, nil
}

// doubtAboutAnswers weighs the responses of one lane against the requests of another.
func doubtAboutAnswers(requester, responder *lane) (doubt int) {
	var offset uint32 // of the MSN from the count of messages
	var counted, slow, obeyed, ignored bool
	answers, back := &responder.clues.answers, &requester.clues.back
	for i := answers.Head(); i < answers.Tail(); i++ {
		answer := answers.At(i)
		d, r := requester.doubtAbout(answer)
		doubt += d
		if answer.frame < back.frame {
			obeyed = obeyed || answer.nak && answer.psn == back.psn
			ignored = ignored || !answer.nak && answer.op == wire.RCAck && answer.psn.Sub(back.psn) >= 0
		}
		if r == nil {
			continue
		}
		slow = slow || answer.at-r.at > patience
		if now := (answer.messages - r.messages) & uint32(wire.MaxPSN); answer.op == wire.RCAck {
			if counted && now != offset {
				doubt += otherMSN
			}
			counted, offset = true, now
		}
	}
	switch {
	case obeyed:
		doubt += obeyedNak
	case ignored:
		doubt += ignoredAck
	}
	if slow || offset != 0 {
		doubt += slight
	}
	return doubt
}

// doubtAboutPair weighs all the evidence against two lanes being one connection.
// Either may be nil, and then nothing explains the other's responses.
func doubtAboutPair(x, y *lane) int {
	switch {
	case x == nil && y == nil:
		return 0
	case x == nil:
		return neverSent * y.clues.answers.Len()
	case y == nil:
		return neverSent * x.clues.answers.Len()
	case x == y:
		return doubtAboutAnswers(x, x) + itself
	}
	doubt := doubtAboutAnswers(x, y) + doubtAboutAnswers(y, x)
	// The ports of a connection may be anything, but most adapters use one for both ways.
	if x.srcPort != y.srcPort && x.srcPort != rxePort(y.qp) && y.srcPort != rxePort(x.qp) {
		doubt += otherPort
	}
	return doubt
}

// rxePort is the source port that older versions of rxe derive from the number of the sending QP.
func rxePort(qp uint32) uint16 { return 0xc000 | uint16(qp*0x61c88647>>18) }
