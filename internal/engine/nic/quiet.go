package nic

import "time"

// To ask an empty link costs a system call, which is a large part of a short message's way between
// two QPs of one device. So while such messages are all that moves, pollers ask only now and then.
const (
	quietTime    = time.Millisecond
	quietLookGap = 50 * time.Microsecond
)

// traffic remembers when packets last moved.
type traffic struct {
	localUntil, remoteUntil time.Duration // quietTime after the latest packet
	lookAt                  time.Duration
}

// spares reports whether a poller's step should leave the link alone.
func (t *traffic) spares(now time.Duration) bool {
	if now < t.localUntil && now >= t.remoteUntil && now < t.lookAt {
		return true
	}
	t.lookAt = now + quietLookGap
	return false
}
