package uverbs

import (
	"encoding/binary"
	"os"
	"runtime"
	"syscall"

	"github.com/softrdma/softrdma/internal/base/diag"
	"github.com/softrdma/softrdma/internal/base/refusal"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/internal/host/shim"
	"github.com/softrdma/softrdma/roce"
)

const (
	maxContexts = 2048 // each has a thread that waits for its last close

	largestArena, smallestArena = 16 << 30, 1 << 20
)

// A Context is one open file.
type Context struct {
	device *Device
	page   *Page // which holds the tables of QPs and CQs
	owner  string
	pid    int
	arena  arena
	events *devfile.Events // nil until the program asks for it
	closed bool

	toldOfGID, toldOfInline bool

	channels map[devfile.ID]*devfile.Events
	pds      devfile.Table[roce.PD]
	mrs      devfile.Table[region]
	mws      devfile.Table[roce.MW]
	ahs      devfile.Table[roce.AH]
	srqs     devfile.Table[srq]
}

// Open returns the descriptor of a new context, which lives until that is closed and its rings are
// unmapped.
func (d *Device) Open(owner devfile.Owner, pageID uint32) (*os.File, error) {
	memory, theirs, err := devfile.NewShared("softrdma-verbs", largestArena+d.config.Number, shim.ModeVerbs)
	for size := largestArena / 4; err != nil && size >= smallestArena; size /= 4 { // under ulimit -f
		memory, theirs, err = devfile.NewShared("softrdma-verbs", size+d.config.Number, shim.ModeVerbs)
	}
	if err != nil {
		return nil, err
	}
	x := &Context{
		device: d, owner: owner.Name, pid: owner.PID, arena: newArena(memory),
		channels: map[devfile.ID]*devfile.Events{},
	}
	if err := d.adopt(x, pageID); err != nil {
		memory.Close()
		theirs.Close()
		return nil, err
	}
	go func() {
		memory.Wait()
		d.nic.Lock()
		x.close(d.letOthersIn)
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

// closeBatch is how many objects a closing context destroys between two pauses.
const closeBatch = 256

// close destroys the objects, each after those that use it. It calls pause now and then, which may release the lock.
func (x *Context) close(pause func()) {
	if x.closed {
		return
	}
	x.closed = true
	x.page.inspector.closing(x)
	x.arena.abandon()
	count := 0
	step := func() {
		if count++; count%closeBatch == 0 {
			pause()
		}
	}
	for qp := range x.page.qps.All() {
		if qp.context == x {
			qp.detachAll()
			_ = qp.destroy() // only its groups could have held it
			step()
		}
	}
	for cq := range x.page.cqs.All() {
		if cq.context == x {
			cq.destroy()
			step()
		}
	}
	for mw := range x.mws.All() {
		mw.Close()
		step()
	}
	for mr := range x.mrs.All() {
		_ = mr.Close() // only its windows could have held it
		step()
	}
	for _, channel := range x.channels {
		channel.Close()
		step()
	}
	if x.events != nil {
		x.events.Close()
	}
	delete(x.device.contexts, x.arena.ID)
	x.page.release()
}

// letOthersIn releases the lock for a moment, in the middle of long work.
func (d *Device) letOthersIn() {
	d.nic.Unlock()
	runtime.Gosched()
	d.nic.Lock()
}

func (x *Context) explain(text string) {
	if !x.closed {
		x.device.config.Report(diag.Diagnostic{Kind: diag.Trouble, Process: x.owner, Message: text})
	}
}

func (c *call) getContext(_ *uint64, out *getContextResponse) (err error) {
	if c.events != nil {
		return refusal.Invalid("this descriptor has a context already")
	}
	c.events, c.descriptor, err = devfile.NewEvents(binary.Size(asyncEvent{}))
	out.CompVectors = compVectors
	return err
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
