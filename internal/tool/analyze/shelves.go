package analyze

import (
	"container/list"

	"github.com/softrdma/softrdma/wire"
)

const (
	shelfBits = 8 // a shelf holds the lanes whose furthest PSNs differ in only so many low bits
	// A search looks at so many lanes from each end of a shelf.
	shelfDepth = 64
)

// A standing is how firmly a lane is paired.
type standing uint8

const (
	free standing = iota
	guessed
	settled
	numStandings
)

func (l *lane) standing() standing {
	switch {
	case l.peer == nil:
		return free
	case l.pairing == ByOrder:
		return guessed
	}
	return settled
}

type shelf struct {
	number   uint32
	standing standing
}

// shelves index a path's lanes by their furthest PSN, so that finding
// the lanes that a response may answer costs the same however many there are.
type shelves map[uint32]*[numStandings]list.List

// shelve puts the lane where its PSN and its standing now belong. It is last on a new shelf.
func (l *lane) shelve() {
	c := l.clues
	if c == nil || !l.hasRequests {
		return
	}
	want := shelf{uint32(l.top) >> shelfBits, l.standing()}
	if c.place != nil && c.shelf == want {
		return
	}
	if l.unshelve(); l.retired && l.peer != nil && !l.isGuess() {
		return
	}
	lists := l.path.shelves[want.number]
	if lists == nil {
		lists = new([numStandings]list.List)
		l.path.shelves[want.number] = lists
	}
	c.shelf, c.place = want, lists[want.standing].PushBack(l)
}

func (l *lane) unshelve() {
	c := l.clues
	if c == nil || c.place == nil {
		return
	}
	lists := l.path.shelves[c.shelf.number]
	lists[c.shelf.standing].Remove(c.place)
	if c.place = nil; lists[free].Len()+lists[guessed].Len()+lists[settled].Len() == 0 {
		delete(l.path.shelves, c.shelf.number)
	}
}

// A reach is how many shelves a search takes in, before and after that of a PSN.
type reach struct{ before, after int }

var (
	near = reach{1, 4}
	far  = reach{answerWindow >> shelfBits, answerWindow >> shelfBits}
)

// visit shows the lanes of one standing that have sent the PSN, the first to ask
// first, until see returns false. It reports whether it has left any lanes out.
func (s shelves) visit(psn wire.PSN, r reach, which standing, see func(*lane) bool) (partial bool) {
	for i := -r.before; i <= r.after && len(s) > 0; i++ {
		lists := s[uint32(psn.Add(i<<shelfBits))>>shelfBits]
		if lists == nil {
			continue
		}
		lanes := &lists[which]
		for e, n := lanes.Front(), 1; e != nil; e, n = e.Next(), n+1 {
			if l := laneOf(e); l.sent(psn) && !see(l) {
				return true
			}
			if n == shelfDepth && lanes.Len() > 2*shelfDepth {
				partial, e = true, lanes.Back()
				for range shelfDepth {
					e = e.Prev()
				}
			}
		}
	}
	return partial
}

func laneOf(e *list.Element) *lane {
	l, _ := e.Value.(*lane)
	return l
}
