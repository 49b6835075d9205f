package nic

import "time"

// replyTime is how soon after a packet a post counts as the reply to it.
const replyTime = 20 * time.Microsecond

// A replyHabit notices an application that answers each message at once. The
// step that delivers its next message then sends nothing, so that the ACK leaves
// with the reply, in one system call. If no reply comes, the following step
// sends the ACK, at the latest when standby ends, and the habit is forgotten.
type replyHabit struct {
	arrivedAt time.Duration
	fresh     bool // the latest step was a poller's, and received something that needs an answer
	known     bool
}

// awaited reports whether a step should leave its sending to the reply.
func (h *replyHabit) awaited(now time.Duration, arrived bool) bool {
	h.known = h.known && !h.fresh
	h.fresh, h.arrivedAt = arrived, now
	return arrived && h.known
}

// sent notes a post that is transmitted at once.
func (h *replyHabit) sent(now time.Duration) {
	h.known, h.fresh = h.fresh && now-h.arrivedAt < replyTime, false
}
