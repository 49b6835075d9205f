// Package launch starts a command on behalf of another process, as "softrdma exec" does.
//
// Three processes take part. The client has the command line, the files and the terminal. The
// supervisor must be an ancestor of the command, or Yama would not let it reach the command's memory.
// So the supervisor starts a shepherd, which is this program again, and gives it the client's connection:
//
//	client: [Run]  -- connection --  shepherd: [Main]  -- lifeline --  supervisor: [Start]
//	                                     |
//	                                  command, and all that the command starts
//
// A shepherd adopts the command's orphans, and lives as long as any of them does. When its lifeline
// closes, because the node is killed or the supervisor has ended in whatever way, it kills them all.
//
// The package works on Linux only.
package launch
