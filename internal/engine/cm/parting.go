package cm

// Parting reports whether a DREQ for another device is still unanswered.
func (m *Manager) Parting() bool {
	for x := range m.timers.Owners() {
		if x.state == dreqSent && !m.owns(x.path.Remote) {
			return true
		}
	}
	return false
}
