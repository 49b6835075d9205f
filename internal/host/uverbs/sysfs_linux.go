package uverbs

import (
	"fmt"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/softrdma/softrdma/internal/engine/profile"
	"github.com/softrdma/softrdma/internal/host/shim"
	"github.com/softrdma/softrdma/roce"
)

// A device's place in sysfs is that of a PCI function, in a domain that no real machine uses.
const (
	pciDomain = "5352"
	// PCIRoot is the folder that holds all of a host's devices, below the root.
	PCIRoot = "sys/devices/pci" + pciDomain + ":00"
)

// pciAddress returns the address of the device with a number.
func pciAddress(number int) string { return fmt.Sprintf("%s:%02x:00.0", pciDomain, number+1) }

// SysfsHome returns the folder that holds all of the device's files in sysfs.
func (d *Device) SysfsHome() string { return PCIRoot + "/" + pciAddress(d.config.Number) }

// File returns the name of the device file in /dev/infiniband.
func (d *Device) File() string { return "uverbs" + strconv.Itoa(d.config.Number) }

func (d *Device) sysDevice() string { return d.SysfsHome() + "/infiniband/" + d.config.Name }
func (d *Device) sysVerbs() string  { return d.SysfsHome() + "/infiniband_verbs/" + d.File() }

// SysfsLinks returns the device's symbolic links in sysfs, each with the path that it leads to.
func (d *Device) SysfsLinks() map[string]string {
	home := d.SysfsHome()
	return map[string]string{
		"sys/class/infiniband/" + d.config.Name:              d.sysDevice(),
		"sys/class/infiniband_verbs/" + d.File():             d.sysVerbs(),
		"sys/bus/pci/devices/" + pciAddress(d.config.Number): home,
		d.sysDevice() + "/device":                            home,
		d.sysVerbs() + "/device":                             home,
	}
}

// Sysfs returns the text of the device's files in sysfs that never change, by path below the root.
func (d *Device) Sysfs() map[string]string {
	link := d.nic.Link().Name
	guid := groups(fmt.Sprintf("%016x", d.nic.GUID()))
	sysHome, sysVerbs, sysDevice := d.SysfsHome()+"/", d.sysVerbs()+"/", d.sysDevice()+"/"
	sysPort := sysDevice + "ports/1/"
	files := map[string]string{
		sysVerbs + "abi_version": "2",
		sysVerbs + "ibdev":       d.config.Name,
		sysVerbs + "dev":         fmt.Sprintf("%d:%d", shim.VerbsMajor, shim.VerbsMinor+d.config.Number),

		sysDevice + "node_type":      "1: CA",
		sysDevice + "node_desc":      "softrdma",
		sysDevice + "node_guid":      guid,
		sysDevice + "sys_image_guid": guid,
		sysDevice + "fw_ver":         d.profile.Firmware(),
		sysDevice + "parent":         link,

		// libibverbs picks the provider by this alias, so the device can have any name.
		sysHome + "modalias":                  "rdma_device:Nrxe0",
		sysHome + "uevent":                    "PCI_SLOT_NAME=" + pciAddress(d.config.Number),
		sysHome + "class":                     "0x020000", // an Ethernet controller
		sysHome + "numa_node":                 "-1",
		sysHome + "local_cpus":                cpuMask(),
		sysHome + "net/" + link + "/dev_port": "0",

		sysPort + "link_layer":     "Ethernet",
		sysPort + "rate":           d.profile.Rate(),
		sysPort + "cap_mask":       fmt.Sprintf("%#08x", portFlags),
		sysPort + "lid":            "0x0",
		sysPort + "lid_mask_count": "0",
		sysPort + "sm_lid":         "0x0",
		sysPort + "sm_sl":          "0",
		sysPort + "pkeys/0":        "0xffff",
	}
	if vendor := d.profile.PCIVendor(); vendor != 0 {
		files[sysHome+"vendor"], files[sysHome+"device"] = fmt.Sprintf("%#04x", vendor), fmt.Sprintf("%#04x", d.profile.Get(profile.Part))
	}
	for i := len(d.gids); i < d.gidSlots(); i++ {
		files[sysPort+"gids/"+strconv.Itoa(i)] = groups(strings.Repeat("0", 32))
	}
	for i, gid := range d.gids {
		index, kind := strconv.Itoa(i), "RoCE v2"
		if gid.V1 {
			kind = "IB/RoCE v1"
		}
		if gid.Addr.IsValid() {
			files[sysPort+"gid_attrs/types/"+index], files[sysPort+"gid_attrs/ndevs/"+index] = kind, link
		}
	}
	return files
}

// groups puts a colon after every fourth digit.
func groups(digits string) string {
	if len(digits) <= 4 {
		return digits
	}
	return digits[:4] + ":" + groups(digits[4:])
}

// cpuMask says that every processor is near the device.
func cpuMask() string {
	var allowed unix.CPUSet
	highest := runtime.NumCPU() - 1
	if unix.SchedGetaffinity(0, &allowed) == nil {
		for cpu := range 1024 {
			if allowed.IsSet(cpu) {
				highest = cpu
			}
		}
	}
	return fmt.Sprintf("%x", uint64(1)<<(highest%32+1)-1) + strings.Repeat(",ffffffff", highest/32)
}

// rxeCounters gives the counters that rxe has too their names there.
var rxeCounters = map[roce.Counter]string{
	roce.PacketsSent: "sent_pkts", roce.PacketsReceived: "rcvd_pkts",
	roce.Duplicates: "duplicate_request", roce.DropOutOfSequence: "out_of_seq_request",
	roce.RNRNaksReceived: "rcvd_rnr_err", roce.RNRNaksSent: "send_rnr_err",
	roce.SequenceNaksReceived: "rcvd_seq_err", roce.Timeouts: "completer_retry_err",
}

// HardwareCounters returns the port's counters, under the names that sysfs and netlink give them.
func (d *Device) HardwareCounters() map[string]uint64 {
	d.nic.Lock()
	defer d.nic.Unlock()
	return hardwareCounters(d.nic.Engine().Counters())
}

func hardwareCounters(counters roce.Counters) map[string]uint64 {
	named := map[string]uint64{}
	for counter, value := range counters.All() {
		name := strings.ReplaceAll(counter.String(), "-", "_")
		switch {
		case rxeCounters[counter] != "":
			name = rxeCounters[counter]
		case counter.IsDrop():
			name = "dropped_" + name
		}
		named[name] = value
	}
	return named
}

// SysfsLive returns the files that change: the port's state, the GIDs and the counters.
func (d *Device) SysfsLive() map[string]string {
	d.nic.Lock()
	up, counters := d.nic.PortUp(), d.nic.Engine().Counters()
	d.nic.Unlock()
	sysPort := d.sysDevice() + "/ports/1/"
	files := map[string]string{sysPort + "state": "4: ACTIVE", sysPort + "phys_state": "5: LinkUp"}
	if !up {
		files[sysPort+"state"], files[sysPort+"phys_state"] = "1: DOWN", "3: Disabled"
	}
	for i := range d.gids {
		gid, _ := d.gid(uint64(i)) // an empty entry is all zeros
		files[sysPort+"gids/"+strconv.Itoa(i)] = groups(fmt.Sprintf("%x", gid.Addr.As16()))
	}
	set := func(name string, value uint64) { files[sysPort+name] = strconv.FormatUint(value, 10) }
	for name, value := range hardwareCounters(counters) {
		set("hw_counters/"+name, value)
	}
	set("counters/port_xmit_packets", counters.Get(roce.PacketsSent))
	set("counters/port_rcv_packets", counters.Get(roce.PacketsReceived))
	set("counters/port_xmit_data", counters.Get(roce.BytesSent)/4) // the unit is a word
	set("counters/port_rcv_data", counters.Get(roce.BytesReceived)/4)
	set("counters/port_rcv_errors", counters.Get(roce.DropMalformed)+counters.Get(roce.DropBadICRC))
	return files
}
