package verbs

// WithLocalKey returns a span's bytes under another local key, which no correct program would use.
func (deviceInside) WithLocalKey(s Span, key uint32) Span {
	alias := *s.mr
	alias.lkey, s.mr = key, &alias
	return s
}
