// Package systemtest holds the tests that need the back end on libibverbs.
//
// Its pairing tests run every operation between the engine and a second device.
// That is another engine, unless SOFTRDMA_TEST_DEVICE names a device of the system and
// SOFTRDMA_TEST_TAP the TAP that it is on. TestSystemBackEnd builds those tests, and
// those of the Go API, with -tags ibverbs, and runs them on devices that libibverbs sees.
package systemtest
