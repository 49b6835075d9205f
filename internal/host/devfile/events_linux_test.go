package devfile

import (
	"encoding/binary"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"
)

func newEvents(t *testing.T) (*Events, *os.File) {
	e, theirs, err := NewEvents(16)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { e.Close(); theirs.Close() })
	return e, theirs
}

func TestWithdrawalsLeaveLittleToReadAgain(t *testing.T) {
	e, _ := newEvents(t)
	e.pause = time.NewTimer(time.Hour) // so that no pause returns the records
	const n uint64 = 4000
	for subject := range n {
		e.Send(Encode([2]uint64{subject}))
	}
	for subject := n - 1; subject > n-100; subject-- {
		if got, left := e.Withdraw(subject), e.pipe.Unread(); got != 1 || left > window {
			t.Fatalf("subject %d had %d events, and the pipe still holds %d bytes", subject, got, left)
		}
	}
}

// The model is a slice of records, each a subject and a serial number.
func TestEventsKeepTheirOrderAmidWithdrawals(t *testing.T) {
	e, theirs := newEvents(t)
	random := rand.New(rand.NewPCG(1, 2))
	var model [][2]uint64
	var serial uint64
	read := func(n int) {
		got := make([][2]uint64, n)
		if err := binary.Read(theirs, binary.NativeEndian, got); err != nil || !slices.Equal(got, model[:n]) {
			t.Fatalf("read %d events that differ from those that were sent (%v)", n, err)
		}
		model = model[n:]
	}
	for range 40 {
		for range random.IntN(1500) {
			if serial++; len(model) < 3000 { // any user's pipe can hold so many
				model = append(model, [2]uint64{random.Uint64N(50), serial})
				e.Send(Encode(model[len(model)-1]))
			}
		}
		for range random.IntN(5) {
			subject, before := random.Uint64N(50), len(model)
			model = slices.DeleteFunc(model, func(event [2]uint64) bool { return event[0] == subject })
			if got := e.Withdraw(subject); got != before-len(model) {
				t.Fatalf("withdrew %d events, want %d", got, before-len(model))
			}
		}
		read(random.IntN(len(model)/2 + 1))
	}
	read(len(model))
	e.Close()
	if rest, _ := io.ReadAll(theirs); len(rest) > 0 {
		t.Errorf("%d bytes are left over", len(rest))
	}
}
