// Package uverbs is /dev/infiniband/uverbs0 and the device's part of sysfs. It poses as Linux's rxe
// driver to a stock libibverbs, and does the work with package roce.
//
// Each open file is a [Context], which owns objects. Commands make, change and destroy those, under
// the device's lock. Work requests and completions need no command: they pass through rings that
// the program maps from the file, and doorbells through the process's [Page].
//
// The program is not trusted. Whatever it can write is copied once and then checked, so garbage
// fails its own calls and QPs and nothing else. The package exists on Linux only.
package uverbs
