package uverbs

import (
	"encoding/binary"
	"fmt"
	"os"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/internal/host/shim"
	"github.com/softrdma/softrdma/roce"
)

const (
	maxContexts = 2048    // each has a thread that waits for its last close
	maxObjects  = 1 << 20 // PDs, SRQs or address handles of one context
	maxChannels = 1 << 12 // of one context

	largestArena, smallestArena = 16 << 30, 1 << 20
)

// A Context is one open file.
type Context struct {
	device *Device
	page   *Page // which holds the tables of QPs and CQs
	owner  string
	arena  arena
	events *devfile.Pipe // nil until the program asks for it
	closed bool

	channels map[devfile.ID]*devfile.Pipe
	pds      devfile.Table[roce.PD]
	mrs      devfile.Table[region]
	mws      devfile.Table[roce.MW]
	ahs      devfile.Table[roce.AH]
	srqs     devfile.Table[srq]
}

// Open returns the descriptor of a new context, which lives until that is closed and its rings are
// unmapped. Owner names the program in explanations.
func (d *Device) Open(owner string, pageID uint32) (*os.File, error) {
	memory, theirs, err := devfile.NewShared("softrdma-verbs", largestArena+d.config.Number, shim.ModeVerbs)
	for size := largestArena / 4; err != nil && size >= smallestArena; size /= 4 { // under ulimit -f
		memory, theirs, err = devfile.NewShared("softrdma-verbs", size+d.config.Number, shim.ModeVerbs)
	}
	if err != nil {
		return nil, err
	}
	x := &Context{
		device: d, owner: owner, arena: arena{Shared: memory, free: map[uint32][]extent{}},
		channels: map[devfile.ID]*devfile.Pipe{},
	}
	if err := d.adopt(x, pageID); err != nil {
		memory.Close()
		theirs.Close()
		return nil, err
	}
	go func() {
		memory.Wait()
		d.nic.Lock()
		x.close()
		d.nic.Unlock()
		memory.Close()
	}()
	return theirs, nil
}

func (d *Device) adopt(x *Context, pageID uint32) error {
	d.nic.Lock()
	defer d.nic.Unlock()
	switch x.page = d.pages.Get(pageID); {
	case x.page == nil:
		return syscall.ENODEV
	case len(d.contexts) >= maxContexts:
		return refusal.New(syscall.ENFILE, "the device is open %d times, which is its limit", maxContexts)
	}
	x.page.users++
	d.contexts[x.arena.ID] = x
	return nil
}

// Context returns the context behind a descriptor, or nil.
func (d *Device) Context(file devfile.ID) *Context {
	d.nic.Lock()
	defer d.nic.Unlock()
	return d.contexts[file]
}

// close destroys the objects, each after those that use it.
func (x *Context) close() {
	if x.closed {
		return
	}
	x.closed = true
	for qp := range x.page.qps.All() {
		if qp.context == x {
			qp.detachAll()
			_ = qp.destroy() // only its groups could have held it
		}
	}
	for cq := range x.page.cqs.All() {
		if cq.context == x {
			cq.destroy()
		}
	}
	for mw := range x.mws.All() {
		mw.Close()
	}
	for mr := range x.mrs.All() {
		_ = mr.Close() // only its windows could have held it
	}
	for _, channel := range x.channels {
		channel.Close()
	}
	if x.events != nil {
		x.events.Close()
	}
	delete(x.device.contexts, x.arena.ID)
	x.page.release()
}

func (x *Context) explain(text string) { x.device.config.Explain(x.owner + ": " + text) }

func (c *call) getContext(_ *uint64, out *getContextResponse) (err error) {
	if c.events != nil {
		return refusal.Invalid("this descriptor has a context already")
	}
	c.events, c.descriptor, err = devfile.NewPipe(0o600)
	out.CompVectors = compVectors
	return err
}

func (c *call) createChannel(_ *uint64, _ *handleOnly) error {
	if len(c.channels) >= maxChannels {
		return full("completion channels", maxChannels)
	}
	channel, theirs, err := devfile.NewPipe(0o600)
	if err != nil {
		return fmt.Errorf("create completion channel: %w", err)
	}
	x := c.Context
	x.channels[channel.ID], c.descriptor = channel, theirs
	go func() {
		channel.Wait()
		x.device.nic.Lock()
		defer x.device.nic.Unlock()
		delete(x.channels, channel.ID)
		channel.Close()
	}()
	return nil
}

// A subject is an object that has events. Its destruction tells the library how many of them the
// program has read, and the library waits until as many are acknowledged.
type subject struct {
	context *Context
	user    uint64 // the program's name for it
	raised  uint32
}

func (s *subject) raise(e roce.EventKind) {
	if s.context.send(s.context.events, devfile.Encode(asyncEvent{Element: s.user, Kind: uint32(e)})) {
		s.raised++
	}
}

// retire withdraws the events that are unread, and returns the number of the others.
func (s *subject) retire() uint32 {
	return s.withdraw(s.context.events, binary.Size(asyncEvent{}), s.raised)
}

func (s *subject) withdraw(from *devfile.Pipe, size int, sent uint32) (read uint32) {
	if sent == 0 {
		return 0
	}
	return sent - uint32(from.Withdraw(size, func(event []byte) bool { return binary.NativeEndian.Uint64(event) == s.user }))
}

func (x *Context) send(to *devfile.Pipe, event []byte) bool {
	if to == nil {
		return false
	}
	sent := to.Send(event)
	if !sent {
		x.explain("an event is lost, because too many are waiting to be read")
	}
	return sent
}

// find returns the object with a handle.
func find[T any](table *devfile.Table[T], kind string, handle uint32) (*T, error) {
	if object := table.Get(handle); object != nil {
		return object, nil
	}
	return nil, missing(kind, handle)
}

// remove closes an object and, if that succeeds, frees its handle.
func remove[T any](table *devfile.Table[T], kind string, handle uint32, end func(*T) error) error {
	object, err := find(table, kind, handle)
	if err == nil {
		err = end(object)
	}
	if err == nil {
		table.Remove(handle)
	}
	return err
}

func missing(kind string, handle uint32) error {
	return refusal.New(syscall.ENOENT, "the context has no %s with handle %d: it is destroyed or another context's", kind, handle)
}

func full(kind string, limit int) error {
	return refusal.New(syscall.ENOMEM, "the limit of %d %s is reached", limit, kind)
}

// atMost refuses a request for more than the device has.
func atMost(action, field string, value, limit uint32) error {
	if value > limit {
		return refusal.Invalid("%s: %s is %d, and the device's limit is %d", action, field, int32(value), limit)
	}
	return nil
}
