//go:build !amd64

package hang

// Newer architectures have only the forms that take a signal mask. No call has these numbers.
const sysPoll, sysSelect, sysEpollWait = -2, -3, -4
