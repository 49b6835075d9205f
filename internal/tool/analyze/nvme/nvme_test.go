package nvme_test

import (
	"testing"

	"github.com/softrdma/softrdma/internal/tool/analyze/nvme"
)

func TestAnOpcodeMeansAnotherCommandOnTheAdminQueue(t *testing.T) {
	send := make([]byte, nvme.CommandLen)
	copy(send, []byte{0x02, 0x40, 0x34, 0x12})
	c := nvme.Decode(send, len(send))
	if !c.IsCommand || c.ID != 0x1234 || c.Name(nvme.AdminQueue) != "Get Log Page" || c.Name(1) != "Read" {
		t.Errorf("got %+v, named %q and %q", c, c.Name(nvme.AdminQueue), c.Name(1))
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(make([]byte, 16), uint16(16))
	f.Add(append([]byte{0x7f, 0x40}, make([]byte, 38)...), uint16(1024))
	f.Fuzz(func(t *testing.T, data []byte, size uint16) {
		c := nvme.Decode(data, int(size))
		if c.IsCommand && c.IsCompletion || c.Name(1) == "" || c.StatusText(c.Status) == "" {
			t.Errorf("got %+v", c)
		}
		nvme.QueueOf(data, true)
		nvme.Rejection(data)
	})
}
