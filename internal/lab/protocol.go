package lab

import (
	"io"
	"net/netip"
	"syscall"
	"time"

	"github.com/hashicorp/yamux"
)

// The host and the agent are the same program, and share one serial line through yamux. Each stream
// opens with a request from the host, and the agent answers with events, both in gob. After a
// request to run a command, the rest of the host's half of the stream is the standard input.

// A request has one field set.
type request struct {
	SetUp    *setUpRequest
	Run      *runRequest
	Signal   *signalRequest
	Listener *listenerRequest
}

type setUpRequest struct {
	Now    time.Time
	Path   string   // the host's PATH
	Shares []string // where to mount shareTag(0), shareTag(1), ...
}

type runRequest struct {
	Args, Env []string
	Dir       string
	HostDir   string // stands in for an empty Dir, if the guest sees it
}

type signalRequest struct {
	Stream uint32 // the stream of the request that started the command
	Signal syscall.Signal
}

// A listenerRequest is answered once a socket listens. The host gives up by closing the stream.
type listenerRequest struct{ Port int }

// An event reports output, or else a step. A command's steps are its start and its end.
type event struct {
	Stdout, Stderr []byte
	Err            string // the step failed
	Facts          facts  // at the end of the set-up
	Status         int    // at a command's end, as a shell gives it
}

// facts describe a guest that is ready.
type facts struct {
	Release string
	GIDs    map[netip.Addr]int
}

// greeting is the first byte from the agent. What the host writes before it may be lost.
const greeting = '!'

// lineConfig has no time limits that a loaded machine could miss: a dead guest ends QEMU, which
// closes the line.
func lineConfig() *yamux.Config {
	config := yamux.DefaultConfig()
	config.EnableKeepAlive = false
	config.ConnectionWriteTimeout = time.Hour
	config.StreamOpenTimeout = 0
	config.StreamCloseTimeout = 0
	config.LogOutput = io.Discard
	return config
}
