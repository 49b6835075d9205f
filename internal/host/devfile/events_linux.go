package devfile

import (
	"encoding/binary"
	"math"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/base/refusal"
)

// spareDescriptors are kept from event queues, so that this process can still answer calls.
const spareDescriptors = 128

const (
	window    = 4096 // bytes that a withdrawal leaves in the pipe, and the most that one write keeps whole
	pauseTime = 5 * time.Millisecond
)

// Events is a queue of records of one size that a program reads from a pipe. Each record starts
// with 8 bytes that name its subject, and a subject's unread records can be withdrawn.
//
// Withdrawing from a pipe means reading all of it and writing the rest back. So that a run of
// withdrawals does not do so again and again, the first leaves only a window of records in the pipe
// and parks the others here. They go back when the withdrawals pause.
type Events struct {
	ID   ID
	size int

	mu      sync.Mutex
	pipe    *Pipe
	parked  []byte
	waiting map[uint64]int // by subject, how many parked records are not withdrawn
	dead    map[uint64]int // by subject, how many are: always the first ones
	pause   *time.Timer    // returns them
}

// NewEvents returns a queue for records of a given size, and the program's end.
func NewEvents(size int) (*Events, *os.File, error) {
	pipe, theirs, err := NewPipe(0o600)
	if err != nil {
		return nil, nil, err
	}
	// Linux gives out the lowest free number, so every descriptor below this one is in use.
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) == nil && uint64(pipe.fd)+min(spareDescriptors, limit.Cur/4) > limit.Cur {
		pipe.Close()
		theirs.Close()
		return nil, nil, refusal.New(syscall.EMFILE, "softrdma has nearly all of its %d descriptors open: raise 'ulimit -Hn'", limit.Cur)
	}
	e := &Events{ID: pipe.ID, size: size, pipe: pipe}
	e.pause = time.AfterFunc(math.MaxInt64, e.unpark)
	return e, theirs, nil
}

// Send queues a record. It returns false if the program has left too much unread.
func (e *Events) Send(record []byte) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.parked) == 0 {
		return e.pipe.Send(record)
	}
	if len(e.parked) >= maxPipe {
		return false
	}
	e.park(record)
	return true
}

// Withdraw removes a subject's unread records, and returns their number.
func (e *Events) Withdraw(subject uint64) int {
	e.mu.Lock()
	defer e.mu.Unlock()
	withdrawn := e.waiting[subject]
	if withdrawn > 0 {
		e.dead[subject] += withdrawn
		delete(e.waiting, subject)
	}
	kept, piped := sift(e.pipe.takeBack(), e.size, func(record []byte) bool { return binary.NativeEndian.Uint64(record) == subject })
	if len(kept) < window/2 || len(kept) > window {
		kept = append(kept, e.takeParked()...)
		e.park(kept[min(len(kept), window):])
		kept = kept[:min(len(kept), window)]
	}
	if len(e.parked) > 0 {
		e.pause.Reset(pauseTime)
	}
	e.pipe.Send(kept)
	return withdrawn + piped
}

func (e *Events) park(records []byte) {
	if e.waiting == nil {
		e.waiting, e.dead = map[uint64]int{}, map[uint64]int{}
	}
	records = records[:len(records)/e.size*e.size] // the program may have read half of one
	for record := range slices.Chunk(records, e.size) {
		e.waiting[binary.NativeEndian.Uint64(record)]++
	}
	e.parked = append(e.parked, records...)
}

// takeParked returns the parked records that are not withdrawn, and leaves none.
func (e *Events) takeParked() []byte {
	live := e.parked[:0]
	for record := range slices.Chunk(e.parked, e.size) {
		if subject := binary.NativeEndian.Uint64(record); e.dead[subject] > 0 {
			e.dead[subject]--
		} else {
			live = append(live, record...)
		}
	}
	e.parked, e.waiting, e.dead = nil, nil, nil
	return live
}

// unpark moves the parked records into the pipe, and tries again later if they do not all fit.
func (e *Events) unpark() {
	e.mu.Lock()
	defer e.mu.Unlock()
	records := e.takeParked()
	for len(records) > 0 && e.pipe.Send(records[:min(len(records), window)]) {
		records = records[min(len(records), window):]
	}
	if len(records) > 0 {
		e.park(records)
		e.pause.Reset(20 * pauseTime)
	}
}

// Wait blocks until no process has the program's end open, or until Close.
func (e *Events) Wait() { e.pipe.Wait() }

// Close ends the queue: the program reads what is in the pipe, and then the end of the file.
func (e *Events) Close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.pause.Stop()
	e.pipe.Close()
}
