package lab

import (
	"bytes"
	"context"
	_ "embed" // for init.sh
	"fmt"
	"os"
)

//go:embed init.sh
var initScript []byte

// buildInitramfs packs what the guest needs until it can read the host's files.
func buildInitramfs(ctx context.Context, k kernel, extraModules []string) ([]byte, error) {
	modules, err := gatherModules(ctx, k, extraModules)
	if err != nil {
		return nil, err
	}
	path, err := staticBusybox()
	if err != nil {
		return nil, err
	}
	busybox, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	const folder, program = 0o040755, 0o100755
	var archive cpio
	archive.add("init", program, initScript)
	archive.add("busybox", program, busybox)
	archive.add("host", folder, nil)
	archive.add("modules", folder, nil)
	for i, m := range modules {
		archive.add(fmt.Sprintf("modules/%03d-%s.ko", i, m.name), program, m.data)
	}
	archive.add("TRAILER!!!", 0, nil)
	return archive.Bytes(), nil
}

// A cpio is an archive in the "new ASCII" format, the one that Linux unpacks.
type cpio struct{ bytes.Buffer }

func (c *cpio) add(name string, mode int, data []byte) {
	c.WriteString("070701")
	// Inode, mode, owner, group, links, time, size, two devices, the name's size and a checksum.
	for _, field := range []int{c.Len(), mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0} {
		fmt.Fprintf(c, "%08x", field)
	}
	for _, part := range [][]byte{[]byte(name + "\x00"), data} {
		c.Write(part)
		c.Write(make([]byte, -c.Len()&3))
	}
}
