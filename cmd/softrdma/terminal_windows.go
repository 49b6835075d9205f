package main

import "golang.org/x/sys/windows"

// enableEscapes makes the console act on the sequences for colour and progress, and not print them.
func enableEscapes() {
	for _, console := range []windows.Handle{windows.Stdout, windows.Stderr} {
		var mode uint32
		if windows.GetConsoleMode(console, &mode) == nil {
			_ = windows.SetConsoleMode(console, mode|windows.ENABLE_VIRTUAL_TERMINAL_PROCESSING) // every Windows that Go supports has it
		}
	}
}
