package hang

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// The library's object holds the condition variable on which its destroy call waits, within this many bytes.
const objectSize = 1024

// Destroys watches the calls that destroy an object whose events have been read. Its zero value is ready.
type Destroys struct {
	mu      sync.Mutex
	pending map[Process]map[uint64]destroy // by the object's address
}

type destroy struct {
	head  [16]byte // of the object, which free overwrites
	due   time.Time
	stuck func()
}

// Watch comes before a destroy command returns. It calls stuck if, after [Patience], a thread is
// still waiting inside the library's object.
func (d *Destroys) Watch(p Process, object uint64, stuck func()) {
	call := destroy{due: time.Now().Add(Patience), stuck: stuck}
	if p.CopyIn(object, call.head[:]) != nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.pending == nil {
		d.pending = map[Process]map[uint64]destroy{}
	}
	if d.pending[p] == nil {
		d.pending[p] = map[uint64]destroy{}
		go d.follow(p)
	}
	d.pending[p][object] = call
}

// follow looks at a process now and then, while it has calls to watch.
func (d *Destroys) follow(p Process) {
	for more, pause := true, Patience; more; pause = Patience / 8 {
		time.Sleep(pause)
		var due map[uint64]destroy
		if due, more = d.takeDue(p); len(due) == 0 {
			continue
		}
		waits, _ := sleeps(p)
		waits = slices.DeleteFunc(waits, func(s sleep) bool { return s.number != unix.SYS_FUTEX })
		for object, call := range due {
			var head [16]byte
			if slices.ContainsFunc(waits, func(s sleep) bool { return s.args[0]-object < objectSize }) &&
				p.CopyIn(object, head[:]) == nil && head == call.head {
				call.stuck()
			}
		}
	}
}

func (d *Destroys) takeDue(p Process) (due map[uint64]destroy, more bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	due, now := map[uint64]destroy{}, time.Now()
	for object, call := range d.pending[p] {
		if !now.Before(call.due) {
			due[object] = call
			delete(d.pending[p], object)
		}
	}
	if more = len(d.pending[p]) > 0; !more {
		delete(d.pending, p)
	}
	return due, more
}
