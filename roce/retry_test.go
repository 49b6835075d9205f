package roce_test

import (
	"strings"
	"testing"
	"time"

	"github.com/softrdma/softrdma/roce"
)

func TestALongWaitForAReceiveIsExplainedOnce(t *testing.T) {
	a, b := newPair(t)
	a.post(roce.RequestSend, b, 0, 8)
	now := time.Duration(0)
	runUntil := func(end time.Duration) {
		for ; now < end; now += 10 * time.Millisecond {
			a.stepTo(b, now)
			b.stepTo(a, now)
		}
	}
	if runUntil(1900 * time.Millisecond); len(a.explained) > 0 {
		t.Errorf("a short wait drew %q", a.explained)
	}
	if runUntil(10 * time.Second); len(a.explained) != 1 || !strings.Contains(a.explained[0], "at 198.18.0.2 to post a receive") {
		t.Errorf("a long wait drew %q", a.explained)
	}
	b.receives = []roce.RecvRequest{{Spans: b.span(0, 8)}}
	runUntil(11 * time.Second)
	a.ended(roce.Success)
}
