// Package ibverbs is the back end that drives the system's devices through libibverbs and librdmacm.
// It needs cgo and the build tag ibverbs. Without them, [Open] says how to get them.
package ibverbs
