package conformance

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/softrdma/softrdma/conformance/protocol"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire/capture"
)

// ladderLength is the most lines that a result keeps.
const ladderLength = 24

func (t *Target) newT(ctx context.Context, c Case) *T {
	return &T{ctx: ctx, target: t, start: t.now(), random: rand.NewChaCha8(sha256.Sum256([]byte(c.Name)))}
}

// run plays one case. The result has no verdict if the run had to end before there was one.
func (t *T) run(c Case) (Result, error) {
	end := catch(func() {
		t.begin(c)
		c.Run(t)
		t.conclude()
	})
	result := Result{Name: c.Name, Rule: c.Rule, Level: c.Level(), Verdict: end.verdict, Message: end.message, Seconds: t.Now().Seconds()}
	if end.verdict == Fail {
		result.Ladder = t.lastRungs()
	}
	if end.err != nil {
		return result, end.err
	}
	if end = catch(t.cleanUp); end.verdict == Fail {
		return result, errors.New(end.message)
	}
	return result, end.err
}

func (t *T) begin(c Case) {
	if t.target.hasClock() {
		t.call(protocol.Call{Verb: protocol.VerbWait}) // learns the time
		t.start = t.target.now()
	}
	if s := t.target.static; s != nil {
		s.begin(t, c)
	}
}

func (t *T) lastRungs() []string {
	if n := len(t.ladder) - ladderLength; n > 0 {
		return append([]string{fmt.Sprintf("(%d earlier lines)", n)}, t.ladder[n:]...)
	}
	return t.ladder
}

func catch(f func()) (end *ending) {
	defer func() {
		if r := recover(); r != nil {
			var ours bool
			if end, ours = r.(*ending); !ours {
				panic(r)
			}
		}
	}()
	f()
	return &ending{verdict: Pass}
}

// conclude checks that nothing happened but what the case expected.
func (t *T) conclude() {
	t.Settle()
	t.poll()
	for _, qp := range t.qps {
		qp.checkInbox()
	}
	for _, x := range t.exchanges {
		x.checkInbox()
	}
	for _, c := range t.completions {
		p := t.postedAs(c.ID)
		t.Require(p != nil && c.Status == verbs.Flushed, "expected no more completions, saw %s", t.describeCompletion(c))
		p.undefine()
	}
	if s := t.target.static; s != nil {
		s.conclude(t)
	}
	for _, r := range t.regions {
		Buffer{r, 0, len(r.want)}.check()
	}
	t.concluded = true
}

func (t *T) cleanUp() {
	if s := t.target.static; s != nil {
		s.leave(t)
	}
	used := len(t.packets) > 0 || len(t.posted) > 0
	t.qps, t.exchanges, t.unread = nil, nil, nil
	t.packets = t.packets[:min(len(t.packets), maxPackets/2)] // leaves room after a flood
	for _, group := range t.groups {
		_ = t.target.link.Leave(group) // no later case listens
	}
	t.call(protocol.Call{Verb: protocol.VerbReset})
	if used && !t.concluded && t.target.isFixed(verbs.AttrDestQPN) {
		t.Settle() // the next case has the same number, and would take late packets for its own
	}
}

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9]+`)

func (t *T) save(dir, name string) (string, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return "", err
	}
	path := filepath.Join(dir, strings.Trim(unsafeInName.ReplaceAllString(name, "-"), "-")+".pcapng")
	w, err := capture.Create(path)
	if err != nil {
		return "", err
	}
	for _, p := range t.packets {
		w.Record(t.target.epoch.Add(p.at), p.dir, p.packet, "")
	}
	return path, w.Close()
}
