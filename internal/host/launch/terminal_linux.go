package launch

import (
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// drainTime is how long the last output may pause before a background job is taken to hold the terminal open.
const drainTime = 100 * time.Millisecond

// A terminal is a pseudo-terminal for the command, joined to the client's own terminal.
type terminal struct {
	master  *os.File
	slave   int
	saved   *term.State
	ending  chan struct{}
	drained chan struct{}
}

// openTerminal returns nil unless the client reads and writes a terminal, in the foreground.
func openTerminal() *terminal {
	foreground, err := unix.IoctlGetUint32(0, unix.TIOCGPGRP)
	if err != nil || int(foreground) != syscall.Getpgrp() || !term.IsTerminal(1) {
		return nil
	}
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		return nil
	}
	t := &terminal{master: master, ending: make(chan struct{}), drained: make(chan struct{})}
	if t.slave, err = openSlave(master); err != nil {
		master.Close()
		return nil
	}
	if modes, err := unix.IoctlGetTermios(0, unix.TCGETS); err == nil {
		_ = unix.IoctlSetTermios(t.slave, unix.TCSETS, modes) // the defaults would do
	}
	t.resize()
	t.saved, _ = term.MakeRaw(0)                     // at worst, input is echoed twice
	go func() { _, _ = io.Copy(master, os.Stdin) }() // until the process ends
	go t.copyOutput()
	return t
}

func openSlave(master *os.File) (fd int, err error) {
	raw, err := master.SyscallConn()
	if err != nil {
		return -1, err
	}
	var number uint32
	_ = raw.Control(func(fd uintptr) { // the file is open
		if err = unix.IoctlSetPointerInt(int(fd), unix.TIOCSPTLCK, 0); err == nil {
			number, err = unix.IoctlGetUint32(int(fd), unix.TIOCGPTN)
		}
	})
	if err != nil {
		return -1, err
	}
	return unix.Open(fmt.Sprint("/dev/pts/", number), unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
}

// substitute puts the new terminal in place of the old among the standard files.
func (t *terminal) substitute(files []int) {
	for fd := range 3 {
		if term.IsTerminal(fd) {
			files[fd] = t.slave
		}
	}
}

func (t *terminal) resize() {
	if size, err := unix.IoctlGetWinsize(0, unix.TIOCGWINSZ); err == nil {
		_ = unix.IoctlSetWinsize(t.slave, unix.TIOCSWINSZ, size) // fails only after a hang-up
	}
}

func (t *terminal) copyOutput() {
	defer close(t.drained)
	for data := make([]byte, 32<<10); ; {
		select {
		case <-t.ending:
			_ = t.master.SetReadDeadline(time.Now().Add(drainTime)) // a terminal takes deadlines
		default:
		}
		n, err := t.master.Read(data)
		if _, failed := os.Stdout.Write(data[:n]); err != nil || failed != nil {
			return
		}
	}
}

// close shows the rest of the output, and gives the client's terminal its modes back.
func (t *terminal) close() {
	unix.Close(t.slave)
	_ = t.master.SetReadDeadline(time.Now().Add(drainTime))
	close(t.ending)
	<-t.drained
	t.master.Close()
	if t.saved != nil {
		_ = term.Restore(0, t.saved) // fails only after a hang-up
	}
}
