//go:build linux && !amd64 && !arm64

package supervisor

import "os"

// catchRTMin has nothing to do where there is no shim.
func catchRTMin(chan<- os.Signal) {}
