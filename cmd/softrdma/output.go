package main

import "io"

// A watchedOutput remembers that a write failed, so that no command ends well whose results were lost.
type watchedOutput struct {
	to  io.Writer
	err error
}

func (o *watchedOutput) Write(p []byte) (int, error) {
	n, err := o.to.Write(p)
	if o.err == nil {
		o.err = err
	}
	return n, err
}

// unwatched returns the stream itself, to be asked what it is or handed to another program.
func unwatched(w io.Writer) io.Writer {
	if o, ok := w.(*watchedOutput); ok {
		return o.to
	}
	return w
}
