package lab

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"sync"
	"time"
)

// Limits on what is kept of the console.
const (
	tailSize       = 16 << 10
	maxLine        = 1 << 10
	maxReports     = 1000
	maxReportLines = 300
	// reportPause is the silence that ends a report which has no last line of its own, as lockdep's have not.
	reportPause = time.Second
)

var (
	// stamps are the time and the caller that the kernel may put before a line.
	stamps   = regexp.MustCompile(`^(\[ *[\d.]+\])?(\[ *[TC]\d+\])? ?`)
	headline = regexp.MustCompile(`^(WARNING: |BUG[: ]|kernel BUG at |UBSAN: |watchdog: BUG: |(rcu: )?INFO: (task |rcu|trying to register)|` +
		`kmemleak: \d+ new suspected|unregister_netdevice: waiting for )`)
	// A fatal line begins a report, unless it is part of one.
	fatal    = regexp.MustCompile(`^(Oops|general protection fault|invalid opcode|divide error|Kernel panic)`)
	lastLine = regexp.MustCompile(`^(---\[ end |={20,}$)`)
)

// A console takes what the guest's kernel and QEMU print. It keeps the end of that,
// without the characters that control a terminal, and picks out the kernel's reports of its own faults.
type console struct {
	log io.Writer // gets everything, if set

	mu       sync.Mutex
	tail     []byte
	line     []byte
	preamble []string   // between "cut here" and a headline, which is where WARN puts its message
	reports  [][]string // by line
	open     bool       // the last report may go on
	heardAt  time.Time
}

func (c *console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open, c.heardAt = c.printing(), time.Now()
	start := len(c.tail)
	for _, b := range p {
		if b == '\n' || b == '\t' || ' ' <= b && b <= '~' {
			c.tail = append(c.tail, b)
		}
	}
	if c.log != nil {
		_, _ = c.log.Write(c.tail[start:]) // the log's owner notes a failure, and the guest goes on
	}
	for part := range bytes.Lines(c.tail[start:]) {
		text, whole := bytes.CutSuffix(part, []byte("\n"))
		c.line = append(c.line, text[:min(len(text), maxLine-len(c.line))]...)
		if whole {
			c.take(stamps.ReplaceAllString(string(c.line), ""))
			c.line = c.line[:0]
		}
	}
	c.tail = c.tail[max(0, len(c.tail)-tailSize):]
	return len(p), nil
}

func (c *console) printing() bool { return c.open && time.Since(c.heardAt) < reportPause }

func (c *console) take(line string) {
	const maxPreamble = 4
	switch {
	case strings.Contains(line, "[ cut here ]"):
		c.preamble, c.open = []string{}, false
	case headline.MatchString(line), !c.open && fatal.MatchString(line):
		if c.open = len(c.reports) < maxReports; c.open {
			c.reports = append(c.reports, append([]string{line}, c.preamble...))
		}
		c.preamble = nil
	case c.open:
		report := &c.reports[len(c.reports)-1]
		*report = append(*report, line)
		c.open = len(*report) < maxReportLines && (len(*report) == 2 || !lastLine.MatchString(line))
	case c.preamble != nil && len(c.preamble) < maxPreamble:
		c.preamble = append(c.preamble, line)
	}
}

// warnings returns the reports. If one is being printed, it first waits for the rest.
func (c *console) warnings() (reports []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for end := time.Now().Add(5 * reportPause); c.printing() && time.Now().Before(end); {
		c.mu.Unlock()
		time.Sleep(10 * time.Millisecond)
		c.mu.Lock()
	}
	for _, lines := range c.reports {
		reports = append(reports, strings.Join(lines, "\n"))
	}
	return reports
}

func (c *console) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return string(c.tail)
}

// A logFile is the console log. It remembers its first error. The zero value keeps nothing.
type logFile struct {
	file *os.File
	err  error
}

func (l *logFile) Write(p []byte) (int, error) {
	if l.file != nil && l.err == nil {
		_, l.err = l.file.Write(p)
	}
	return len(p), l.err
}

func (l *logFile) close() error {
	if l.file == nil {
		return nil
	}
	if err := cmp.Or(l.err, l.file.Close()); err != nil {
		return fmt.Errorf("the console log is not whole: %w", err)
	}
	return nil
}
