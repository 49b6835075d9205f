// Package devfiletest has a caller for the tests of drivers. It exists on Linux only.
package devfiletest
