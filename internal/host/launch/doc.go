// Package launch starts a command on behalf of another process, as "softrdma exec" does.
//
// Three processes take part. The client has the command line, the files and the terminal. The
// supervisor must be an ancestor of the command, or Yama would not let it reach the command's memory.
// So the supervisor starts a shepherd, which is this program again, and gives it the client's connection:
//
//	client: [Run]  -- connection --  shepherd  -- lifeline --  supervisor: [Start]
//	                                    |
//	                                 command, and all that the command starts
//
// A shepherd adopts the command's orphans, and lives as long as any of them does. When its lifeline
// closes, because the node is killed or the supervisor has ended in whatever way, it kills them all.
//
// A shepherd does its work while this package is initialised, and never reaches main. The package does
// not import net, so that its turn comes before that of gopacket, whose tables take 6 MB and 10 ms.
// The package works on Linux only.
package launch
