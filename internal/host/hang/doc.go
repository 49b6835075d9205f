// Package hang finds out from /proc what the threads of a process are waiting for. It serves the
// hints about the two hangs that no device can end: a destroy call that waits for an acknowledgement,
// and a sleep on a CQ that was armed too late. It also tells the checker when a thread has had a turn.
package hang
