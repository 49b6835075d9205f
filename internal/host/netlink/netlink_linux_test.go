package netlink

import (
	"errors"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/internal/host/devfile"
	"github.com/softrdma/softrdma/internal/host/ucma"
	"github.com/softrdma/softrdma/internal/host/uverbs"
)

// page is what libmnl reads a datagram into.
const page = 4096

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newHost has the devices "a" and "b", with the indexes 3 and 4.
func newHost(t testing.TB) Host {
	network, err := emu.New(emu.Config{Seed: 1})
	must(t, err)
	var devices []Device
	for number, name := range []string{"a", "b"} {
		link, err := network.Link()
		must(t, err)
		d, err := uverbs.Open(link, uverbs.Config{Name: name, Number: number})
		must(t, err)
		t.Cleanup(func() { d.Close() })
		devices = append(devices, Device{uint32(3 + number), d})
	}
	return Host{Devices: func() []Device { return devices }, CM: ucma.New(ucma.Config{})}
}

func message(cmd command, flags uint16, body attrs) []byte {
	r := request{NlMsghdr: unix.NlMsghdr{Seq: 7}}
	return r.reply(clientDevices<<commandBits|uint16(cmd), unix.NLM_F_REQUEST|unix.NLM_F_ACK|flags, body)
}

// ask returns the answers to a request, and the error that ends them.
func ask(t *testing.T, h Host, cmd command, flags uint16, body attrs) (answers []*request, err error) {
	t.Helper()
	replies := h.Answer(message(cmd, flags, body), func(error) {})
	for i, reply := range replies {
		header, rest, err := devfile.Decode[unix.NlMsghdr](reply)
		must(t, err)
		last := header.Type == unix.NLMSG_ERROR || header.Type == unix.NLMSG_DONE
		if header.Seq != 7 || int(header.Len) != len(reply) || last != (i == len(replies)-1) {
			t.Fatalf("reply %d of %d has the header %+v", i+1, len(replies), header)
		}
		if !last {
			answers = append(answers, parse(*header, rest))
		} else if code, _, _ := devfile.Decode[int32](rest); *code != 0 {
			return answers, syscall.Errno(-*code)
		}
	}
	return answers, nil
}

func TestEachDeviceIsFoundByItsIndex(t *testing.T) {
	h := newHost(t)
	devices, err := ask(t, h, cmdGet, unix.NLM_F_DUMP, nil)
	must(t, err)
	var got []string
	for _, d := range devices {
		index, err := d.u32(attrDevIndex)
		must(t, err)
		file, err := ask(t, h, cmdGetChardev, 0, attrs{}.u32(attrDevIndex, index).text(attrChardevType, "uverbs"))
		must(t, err)
		got = append(got, d.text(attrDevName), file[0].text(attrChardevName))
	}
	if want := []string{"a", "uverbs0", "b", "uverbs1"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestRefusals(t *testing.T) {
	h := newHost(t)
	device := slices.Clip(attrs{}.u32(attrDevIndex, 3))
	for name, c := range map[string]struct {
		cmd  command
		body attrs
		want syscall.Errno
	}{
		"no device":          {cmdGet, nil, syscall.EINVAL},
		"an unknown device":  {cmdPortGet, attrs{}.u32(attrDevIndex, 0), syscall.EINVAL},
		"port 2":             {cmdPortGet, device.u32(attrPortIndex, 2), syscall.EINVAL},
		"an unknown object":  {cmdResPDGet, device.u32(attrPDN, 1), syscall.ENOENT},
		"an unknown file":    {cmdGetChardev, device.text(attrChardevType, "umad"), syscall.ENOENT},
		"a change":           {privileged[0], device, syscall.EPERM},
		"an unknown command": {99, device, syscall.EINVAL},
	} {
		if _, err := ask(t, h, c.cmd, 0, c.body); !errors.Is(err, c.want) {
			t.Errorf("%s gave %v, want %v", name, err, c.want)
		}
	}
}

func TestALongListIsSpreadOverMessagesThatFit(t *testing.T) {
	scattered := make([]uint32, 5000)
	for i := range scattered {
		scattered[i] = uint32(2 * i)
	}
	objects := make([]uverbs.Object, 1000)
	objects[500].QPs = scattered
	entries := 0
	for _, body := range srqs.tables(attrs{}.u32(attrDevIndex, 0).text(attrDevName, string(make([]byte, 63))), objects) {
		if unix.SizeofNlMsghdr+len(body) > page {
			t.Errorf("a message has %d bytes", len(body))
		}
		for table := parse(unix.NlMsghdr{}, body).values[attrSRQ]; len(table) > 0; entries++ {
			size, _, err := devfile.Decode[uint16](table)
			must(t, err)
			table = table[*size:]
		}
	}
	if entries != len(objects) {
		t.Errorf("%d of %d objects are listed", entries, len(objects))
	}
}

// FuzzAnswer sends any datagram. Every reply must be one whole message that fits a page.
func FuzzAnswer(f *testing.F) {
	for cmd := range handlers {
		body := attrs{}.u32(attrDevIndex, 3).u32(attrPortIndex, 1).text(attrChardevType, "uverbs")
		f.Add(slices.Concat(message(cmd, 0, body), message(cmd, unix.NLM_F_DUMP, body.u32(attrStatRes, uint32(attrMR)))))
	}
	h := newHost(f)
	f.Fuzz(func(t *testing.T, datagram []byte) {
		for _, reply := range h.Answer(datagram, func(error) {}) {
			if header, _, err := devfile.Decode[unix.NlMsghdr](reply); err != nil || int(header.Len) != len(reply) || len(reply) > page {
				t.Errorf("a reply has %d bytes and the header %+v", len(reply), header)
			}
		}
	})
}
