package profile

import (
	"maps"
	"math"
	"slices"
	"strings"
)

// A choice is the one port of one device that a profile is made from.
type choice struct {
	device, port listing
	entries      entries
	ports        int // in the whole listing
}

// portKeys are the keys that a device repeats for each port.
var portKeys = []string{"link_layer", PortMTU.String(), Width.String(), Speed.String(), GIDSlots.String(), MessageSize.String()}

// choose prefers a device that was listed with -v, then an Ethernet port, and then a port that is active.
func (l listing) choose() (c choice) {
	var ofPort entries
	best := -1
	for _, device := range l.split(deviceStart) {
		ofDevice := device.entries()
		for _, port := range device.split(portStart) {
			c.ports++
			e := port.entries()
			score := int(4*number(ofDevice.has(QPs.String())) + 2*number(e.says("link_layer", "Ethernet")) + number(e.says("state", "PORT_ACTIVE")))
			if score > best {
				best, c.device, c.port, c.entries, ofPort = score, device, port, ofDevice, e
			}
		}
	}
	for _, key := range portKeys {
		if e, found := ofPort[key]; found {
			c.entries[key] = e
		}
	}
	// A line that the user added counts wherever it stands.
	added := l.entries()
	maps.DeleteFunc(added, func(key string, _ entry) bool { return c.entries.has(key) || !slices.Contains(unprintedKeys(), key) })
	maps.Copy(c.entries, added)
	return c
}

// nearest returns the built-in profile of the same vendor or driver, or else the one with the closest limits.
func nearest(device string, figures map[Figure]uint64) *Profile {
	vendor, hasVendor := figures[Vendor]
	var best *Profile
	bestDistance := math.Inf(1)
	for _, p := range builtIn() {
		if hasVendor && (vendor == p.Get(Vendor) || vendor != 0 && vendor == p.PCIVendor()) {
			return p
		}
		distance := 0.0
		for f := QPs; f <= MessageSize; f++ {
			if value, found := figures[f]; found {
				distance += math.Abs(math.Log2(float64(min(value, f.top()))+1) - math.Log2(float64(p.Get(f))+1))
			}
		}
		if strings.HasPrefix(device, p.device[:3]) {
			distance = -1
		}
		if distance < bestDistance {
			best, bestDistance = p, distance
		}
	}
	return best
}
