package agent

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"

	"github.com/softrdma/softrdma/verbs"
)

func describe(device *verbs.Device) Info {
	info := Info{Device: device.Info(), Driver: "softrdma", BigEndian: binary.NativeEndian.Uint16([]byte{0, 1}) == 1}
	if _, err := device.Counters(); err == nil { // only the engine keeps them
		return info
	}
	dir := filepath.Join("/sys/class/infiniband", info.Device.Name)
	info.Driver, info.Kernel = "", readLine("/proc/sys/kernel/osrelease")
	if readLine(filepath.Join(dir, "node_desc")) == "rxe" {
		info.Driver = "rxe"
	} else if driver, err := os.Readlink(filepath.Join(dir, "device/driver")); err == nil {
		info.Driver = filepath.Base(driver)
	}
	return info
}

// readLine returns nothing for a file that cannot be read.
func readLine(path string) string {
	b, _ := os.ReadFile(path)
	return strings.TrimSpace(string(b))
}
