package conformance

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/softrdma/softrdma/internal/agent"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire"
	"github.com/softrdma/softrdma/wire/capture"
)

// A Case proves one rule.
type Case struct {
	Name string // such as "responder/gap/nak"
	Rule string // in a sentence or two
	Run  func(*T)
}

// Options adjust a run. The zero value suits most.
type Options struct {
	// Known are deviations beyond those of [KnownDeviations].
	Known []Deviation
	// CaptureDir, if set, gets a capture of each case that fails. It is made when needed.
	CaptureDir string
	// CaptureKnown saves the captures of known deviations there too.
	CaptureKnown bool
	// Progress, if set, is called after each case.
	Progress func(Result)
}

// Run runs cases in order. The options may be nil.
//
// A case that fails is no error. After an error, such as a lost agent, a silent device or
// the end of the context, the report holds the cases so far and the target can only be closed.
func (t *Target) Run(ctx context.Context, cases []Case, options *Options) (*Report, error) {
	if options == nil {
		options = new(Options)
	}
	defer context.AfterFunc(ctx, func() {
		if t.link.Wake(); t.remote {
			t.agent.Close()
		}
	})()
	known := append(KnownDeviations(), options.Known...)
	report := &Report{Format: FormatVersion, Target: t.Info(), Cases: []Result{}}
	silent := 0
	for _, c := range cases {
		run := &T{ctx: ctx, target: t, start: t.now(), patience: basePatience, random: rand.NewChaCha8(sha256.Sum256([]byte(c.Name)))}
		result, err := run.run(c)
		if run.heard {
			silent = 0
		} else if run.unanswered {
			if silent++; silent == t.maxSilent && err == nil {
				err = fmt.Errorf("no packet came from the device in %d cases: it has stopped, or UDP port %d does not pass between it and the peer", silent, wire.Port)
			}
		}
		// A verdict stands though what follows it fails: the case that kills a device is the one to see.
		if result.Verdict != "" {
			result.judge(known, report.Target)
			if options.CaptureDir != "" && (result.Verdict == Fail || result.Verdict == Known && options.CaptureKnown) {
				var unsaved error
				result.Capture, unsaved = run.save(options.CaptureDir, c.Name)
				err = cmp.Or(err, unsaved)
			}
			report.Cases = append(report.Cases, result)
			if options.Progress != nil {
				options.Progress(result)
			}
		}
		if err != nil {
			report.Error = fmt.Sprintf("%s: %v", c.Name, err)
			return report, fmt.Errorf("%s: %w", c.Name, err)
		}
	}
	return report, nil
}

// ladderLength is the most lines that a result keeps.
const ladderLength = 24

func (t *T) run(c Case) (Result, error) {
	end := catch(func() {
		c.Run(t)
		t.conclude()
	})
	result := Result{Name: c.Name, Rule: c.Rule, Verdict: end.verdict, Message: end.message, Seconds: t.Now().Seconds()}
	if end.verdict == Fail {
		result.Ladder = t.ladder
		if n := len(t.ladder) - ladderLength; n > 0 {
			result.Ladder = append([]string{fmt.Sprintf("(%d earlier lines)", n)}, t.ladder[n:]...)
		}
	}
	if end.err != nil {
		return result, end.err
	}
	if end = catch(t.cleanUp); end.verdict == Fail {
		return result, errors.New(end.message)
	}
	return result, end.err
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
	for _, r := range t.regions {
		Buffer{r, 0, len(r.want)}.check()
	}
}

func (t *T) cleanUp() {
	t.qps, t.exchanges = nil, nil
	t.packets = t.packets[:min(len(t.packets), maxPackets/2)] // leaves room after a flood
	for _, group := range t.groups {
		_ = t.target.link.Leave(group) // no later case listens
	}
	t.call(agent.Call{Verb: agent.Reset})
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
