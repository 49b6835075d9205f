package analyze

import (
	"slices"
	"time"

	"github.com/softrdma/softrdma/internal/tool/analyze/pause"
	"github.com/softrdma/softrdma/wire"
)

const (
	// minTimeout is the least wait that counts as a timeout. A packet that
	// comes again sooner, unasked, was copied by a mirror or by the network.
	minTimeout = 100 * time.Microsecond
	// patience is how long a sender may take to act on a NAK, besides the round
	// trips. It is under half of the usual timeout, 67 ms.
	patience = 30 * time.Millisecond

	maxGaps        = 256
	maxPendingNaks = 8
	// How many requests a stream remembers: unacknowledged, the same while no
	// response can be matched to them, and acknowledged.
	maxInFlight, maxUnpaired, maxAcked = 4096, 64, 8
)

// A stream follows the requests of one lane and the responses to them.
// A position is a PSN counted from the lane's base, and does not wrap.
type stream struct {
	lane   *lane
	path   *path // of the requests
	orphan bool  // it has responses only

	// The requests.
	next             int64 // after the furthest
	slack            int64 // how much further a READ of unknown extent may reach
	cursor           int64 // after the latest: less than next while resending
	history          history
	unseen           gaps // those that the capture skipped
	fetches          bool // there have been READs or atomics
	lastRequestAt    time.Duration
	lastRequestFrame int64
	began            time.Duration // the latest message, or unknownTime
	message          uint32        // its bytes so far
	inMessage        bool          // the furthest request is not the last of its message

	// The responses.
	acked          int64 // all before it is acknowledged
	answeredTo     int64 // after the furthest response to a READ or an atomic
	owed           gaps  // such responses that the capture has not had
	progressed     bool  // some request in the capture has been acknowledged
	lastProgressAt time.Duration
	lastResponse   response
	lastDropped    response // by a fault rule, or for its ICRC
	droppedHow     string   // answerByRule or answerDamaged
	early          response // the latest, if it is ahead of all requests
	earlyRepeats   int
	strays         []stray

	// The sender's last step back, and what since then could explain another.
	backTo         int64
	backAt         time.Duration
	lastRepeatAt   time.Duration
	skipped        gap   // what the resending has passed over
	passed         int64 // responses have passed all before it
	disordered     bool  // a response was overtaken
	naks           []pendingNak
	silentTimeouts int // since the last response

	culprit  string // of the latest loss that a comment tells of
	failed   bool   // an error has been reported
	stall    stall
	stats    Direction
	rttSum   time.Duration
	findings findings

	// Slowness without loss.
	roundTrips       histogram
	latencies        []latency
	silences         []silence
	moreStalls       int64 // than silences has room for
	moreStalled      time.Duration
	paused, pausedTo time.Duration // how long pause frames held it up, and until when
	heldBy           map[*pause.Port]time.Duration
}

// A response is what a stream remembers of one. Its frame is 0 if there was none.
type response struct {
	pos      int64
	frame    int64
	at       time.Duration
	arrival  time.Duration
	syndrome wire.Syndrome
	asked    bool // a request has come since that could make the responder repeat it
}

// A pendingNak excuses one step back by the sender. An ACK does not cancel it,
// for the sender may be acting on it as the ACK passes the sniffer.
type pendingNak struct {
	pos   int64
	until time.Duration
}

// excuse returns the index of the pending NAK that best explains sending the packet again, or -1.
func (s *stream) excuse(p *sighting) int {
	s.naks = slices.DeleteFunc(s.naks, func(n pendingNak) bool { return p.at > n.until })
	if exact := slices.IndexFunc(s.naks, func(n pendingNak) bool { return n.pos == p.pos }); exact >= 0 {
		return exact
	}
	return min(len(s.naks)-1, 0)
}

func (s *stream) position(psn wire.PSN) int64 {
	near := max(s.next, s.answeredTo)
	return near + int64(psn.Sub(s.psn(near)))
}

func (s *stream) psn(pos int64) wire.PSN { return s.lane.base.Add(int(pos & int64(wire.MaxPSN))) }

// patience returns how soon after its cause a resend must come.
func (s *stream) patience() time.Duration {
	wait := patience
	if h := s.lane.handshake; h != nil && h.timeout > 2*minTimeout {
		wait = min(wait, h.timeout/2)
	}
	return wait + 4*min(time.Duration(s.stats.RTT.Max), time.Hour)
}

func (s *stream) follow(p *sighting) {
	p.stream, p.pos = s, s.position(p.PSN)
	if p.lost() {
		s.culprit = culpritOf(p.comment)
	}
	switch {
	case p.mark == Copy:
		if r := s.history.at(p.pos); r != nil && p.lost() && p.Opcode.Has(wire.IsRequest) {
			r.fate = droppedByRule
		}
	case p.Opcode.Has(wire.IsResponse):
		s.response(p)
	case s.lane.transport == wire.UC:
		s.unreliable(p)
	default:
		s.request(p)
	}
}

// awaits reports whether a packet with a wrong ICRC is the very request that was due. Only
// such a one is worth following: it is the one that the sender will have to repeat.
func (s *stream) awaits(p *sighting) bool {
	if s.lane.transport != wire.RC || p.Opcode.Transport() != wire.RC || !p.Opcode.Has(wire.IsRequest) {
		return false
	}
	p.pos = s.position(p.PSN)
	return p.pos == s.cursor || p.pos == s.acked && (s.afterSilence(p) || s.excuse(p) >= 0)
}

func (s *stream) unreliable(p *sighting) {
	s.stats.Packets++
	if p.pos < s.next {
		p.mark = Late
		return
	}
	if p.missing = p.pos - s.next; p.missing > 0 {
		p.mark = AfterGap
		if f := s.findings.add(UCGap, "", p); f != nil {
			f.say("UC packets from %s are missing, the first at %s", s.path.from(), s.name(s.next)).
				because("UC acknowledges nothing, so the network or the sniffer may have lost them")
		}
		s.findings.find(UCGap, "").Count += p.missing - 1
	}
	s.next = p.pos + 1
	s.countNew(p)
}

// countNew counts a request that is seen for the first time.
func (s *stream) countNew(p *sighting) {
	s.lane.bytes += int64(p.PayloadLen)
	if p.Opcode.Has(wire.IsLast) {
		s.stats.Messages++
	}
	if p.capsule.IsCommand || p.capsule.IsCompletion {
		s.followCapsule(p)
	}
}

// A stall lasts from a packet that has to be sent again until it is answered.
type stall struct {
	blame   *finding // what the time now goes to; nil if there is no stall
	pos     int64
	events  int
	since   time.Duration
	charged time.Duration // the time up to here has been given to a finding
}

// stalled notes an event at pos. The wait before a timeout is the timeout's
// cost, and the wait after any event is that event's.
func (s *stream) stalled(f *finding, pos int64, now time.Duration) {
	st := &s.stall
	if st.blame == nil {
		since := now
		if r := s.history.at(pos); r != nil {
			since = min(max(r.at, s.lastProgressAt), now)
		} else if f.Kind == TimeoutRetransmit {
			since = min(max(s.lastRequestAt, s.lastProgressAt), now)
		}
		if s.stats.Stalls.Count > 0 {
			since = max(since, st.charged) // the last stall has had the time until then
		}
		// A sender whose window is full falls silent until it learns of the loss.
		s.silences = slices.DeleteFunc(s.silences, func(q silence) bool { return q.inMessage && q.from >= since })
		*st = stall{blame: f, since: since, charged: since}
	}
	if f.Kind == TimeoutRetransmit {
		st.blame = f
	}
	st.charge(now)
	st.blame, st.pos = f, pos
	st.events++
}

func (st *stall) charge(now time.Duration) {
	if now > st.charged {
		st.blame.cost += now - st.charged
		st.charged = now
	}
}

func (s *stream) endStall(now time.Duration) {
	st := &s.stall
	st.charge(now)
	length := st.charged - st.since
	st.blame.longest = max(st.blame.longest, length)
	s.stats.Stalls.add(length)
	st.blame = nil
}

// addGap appends to one of the stream's lists, and settles the oldest gap if the list is full.
func (s *stream) addGap(list *gaps, g gap) {
	if *list = append(*list, g); len(*list) > maxGaps && list == &s.unseen || len(*list) > maxInFlight {
		s.sniffed((*list)[0])
		*list = (*list)[1:]
	}
}

// sniffed reports packets that the two ends have had and the capture has not.
func (s *stream) sniffed(g gap) {
	if g.to <= g.from || s.lane.isGuess() {
		return
	}
	if f := s.findings.add(CaptureLoss, "", &sighting{frame: g.frame, at: g.at}); f != nil {
		f.say("Packets between %s and %s are missing from the capture, the first at %s", s.path.from(), s.path.to(), s.name(g.from)).
			because("the sniffer lost them, not the network: neither end asks for them again")
	}
	s.findings.find(CaptureLoss, "").Count += g.to - g.from - 1
}
