package devfile

// An Owner is the process that opened a file.
type Owner struct {
	PID  int
	Name string // as explanations give it
}
