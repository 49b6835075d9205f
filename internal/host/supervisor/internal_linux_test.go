package supervisor

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/roce"
)

// ownMemory returns this process with three pages: its guard, one for data, and one out of reach.
func ownMemory(t *testing.T) (p process, addr uint64, pages []byte) {
	size := os.Getpagesize()
	pages, err := unix.Mmap(-1, 0, 3*size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil || unix.Mprotect(pages[2*size:], unix.PROT_NONE) != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(pages) })
	guard := uint64(uintptr(unsafe.Pointer(&pages[0])))
	return process{os.Getpid(), guard}, guard + uint64(size), pages[size : 2*size]
}

func TestTransferCountsWholeSegments(t *testing.T) {
	p, addr, page := ownMemory(t)
	var segments []roce.Segment
	for i := 0; i < len(page); i += 3 { // more than one call takes, and the last crosses the end
		segments = append(segments, roce.Segment{Addr: addr + uint64(i), Data: []byte("abc")})
	}
	if done := p.Write(segments); done != len(page)/3 || !bytes.HasPrefix(page, bytes.Repeat([]byte("abc"), done)) {
		t.Errorf("wrote %d of %d segments", done, len(segments))
	}
	back := []roce.Segment{{Addr: addr + 1, Data: make([]byte, 20)}, {Addr: addr}, {Addr: 0, Data: make([]byte, 1)}}
	if done := p.Read(back); done != 2 || !bytes.Equal(back[0].Data, page[1:21]) {
		t.Errorf("read %d segments, the first %q", done, back[0].Data)
	}
}

func TestNothingIsTouchedWithoutTheGuard(t *testing.T) {
	p, addr, page := ownMemory(t)
	p.guard = addr + uint64(len(page))
	if done := p.Write([]roce.Segment{{Addr: addr, Data: []byte{1}}}); done != 0 || page[0] != 0 {
		t.Errorf("wrote %d segments", done)
	}
}

func TestScanMapping(t *testing.T) {
	lines := bufio.NewScanner(strings.NewReader("1000-2000 r--p 0 0:0 0\n2000-3000 rw-p 0 0:0 0 [heap]\n5000-6000 ---p 0 0:0 0\n"))
	for _, c := range []struct {
		addr uint64
		want mapping
	}{{0x2000, mapping{0x2000, 0x3000, true, true}}, {0x3000, mapping{start: 0x5000, end: 0x6000}}, {0x6000, mapping{}}} {
		if got := scanMapping(lines, c.addr); got != c.want {
			t.Errorf("at %#x: %+v, want %+v", c.addr, got, c.want)
		}
	}
}

func TestExplanationsAreLimited(t *testing.T) {
	var out strings.Builder
	e, now := newExplainer(&out), time.Now()
	e.admit("same\x1b[2J", now)
	e.admit("between", now)
	e.admit("same\x1b[2J", now)
	for i := range 100 {
		e.admit(fmt.Sprint("line ", i), now)
	}
	e.admit("later", now.Add(lineInterval))
	<-e.queue("")
	e.finish()
	lines := strings.Split(strings.ReplaceAll(out.String(), "softrdma: ", ""), "\n")
	if len(lines) != lineBurst+3 || lines[0] != "same\ufffd[2J" || lines[lineBurst] != "later" || !strings.HasSuffix(lines[lineBurst+1], ": 83") {
		t.Errorf("got %q", lines)
	}
}

func TestBlockedOutputBlocksNobody(t *testing.T) {
	unread, w := io.Pipe()
	defer unread.Close()
	e, now := newExplainer(w), time.Now()
	for i := range 1000 {
		e.admit(fmt.Sprint(i), now.Add(time.Duration(i)*lineInterval))
	}
	if e.skipped < 900 {
		t.Errorf("%d lines were dropped", e.skipped)
	}
}
