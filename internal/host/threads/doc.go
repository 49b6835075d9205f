// Package threads keeps the supervisor within "ulimit -u" and its control group's pids.max.
//
// The Go runtime dies when it cannot start a thread, and the programs of a run may use up the limit
// at any time. But the runtime keeps idle threads for good. So under a limit the supervisor starts
// its threads ahead of need, and a goroutine that would sleep in the kernel first takes one of them.
// A goroutine that gets none must poll, or leave the work to others.
package threads
