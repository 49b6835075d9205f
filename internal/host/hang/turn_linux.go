package hang

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

// AwaitTurn waits, for a second at most, until a thread has had a little time of its own. That is time in
// which it runs or chooses to sleep, and not time in which it waits for a processor or is detained.
func AwaitTurn(thread int, detained func() bool) {
	const turn, step = 2 * time.Millisecond, 500 * time.Microsecond
	first, slept := processorTime(thread), time.Duration(0)
	for end := time.Now().Add(time.Second); first > 0 && time.Now().Before(end); time.Sleep(step) {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", thread))
		if err != nil {
			return
		}
		state := string(stat[bytes.LastIndexByte(stat, ')')+1:])
		if !strings.HasPrefix(state, " R") && !strings.HasPrefix(state, " D") && !detained() {
			slept += step
		}
		if slept+processorTime(thread)-first > turn {
			return
		}
	}
}

// processorTime returns how long a thread has run, or 0 if /proc does not tell.
func processorTime(thread int) time.Duration {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/schedstat", thread))
	word, _, _ := strings.Cut(string(text), " ")
	ran, _ := strconv.ParseInt(word, 10, 64)
	return time.Duration(ran)
}
