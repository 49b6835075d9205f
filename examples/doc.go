// Package examples holds short programs, one in each folder. Each runs with no
// arguments and no privilege, and checks its own data. docs/guides/tutorial.md walks through them.
package examples
