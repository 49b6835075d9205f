package cm

import "slices"

// Parting reports whether a DREQ for another device is still unanswered.
func (m *Manager) Parting() bool {
	return slices.ContainsFunc(m.timers, func(x *exchange) bool { return x.state == dreqSent && !m.owns(x.path.Remote) })
}
