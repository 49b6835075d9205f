package capture

import (
	"bytes"
	"fmt"
	"unicode"
	"unicode/utf8"
)

const convert = ": convert it with 'editcap -F pcapng IN OUT'"

// signatures are the files that people mistake for a capture, and the cure for each.
var signatures = []struct {
	at          int
	magic, what string
}{
	{0, "\x28\xb5\x2f\xfd", "compressed with zstd: pipe it through 'zstd -dc'"},
	{0, "\xfd7zXZ\x00", "compressed with xz: pipe it through 'xz -dc'"},
	{0, "BZh", "compressed with bzip2: pipe it through 'bzip2 -dc'"},
	{0, "\x04\x22\x4d\x18", "compressed with lz4: pipe it through 'lz4 -dc'"},
	{0, "\x1f\x8b", "compressed with gzip twice: pipe it through 'gzip -dc'"},
	{0, "PK\x03\x04", "a zip archive: unpack it first"},
	{0, "7z\xbc\xaf", "a 7-Zip archive: unpack it first"},
	{0, "Rar!", "a RAR archive: unpack it first"},
	{257, "ustar", "a tar archive: unpack it first"},
	{0, "snoop\x00", "a snoop capture" + convert},
	{0, "GMBU", "a Network Monitor capture" + convert},
	{0, "TRSNIFF data", "a capture of the old Network General Sniffer" + convert},
	{0, "XCP\x00", "a NetXRay capture" + convert},
	{0, "\x7fELF", "a program"},
	{0, "%PDF", "a PDF document"},
	{0, "\x89PNG", "a PNG image"},
	{0, "\xff\xd8\xff", "a JPEG image"},
	{0, "\xff\xfe", "UTF-16 text, as PowerShell's '>' makes of anything: write the capture with -w FILE"},
	{0, "version https://git-lfs", "a Git LFS pointer: fetch the capture with 'git lfs pull'"},
	{0, "<!DOCTYPE html", "a web page: download the raw file"},
	{0, "<!doctype html", "a web page: download the raw file"},
}

// describe says what a file that is no capture seems to be, from its start.
func describe(start []byte) string {
	if len(start) == 0 {
		return "it is empty"
	}
	for _, s := range signatures {
		if len(start) > s.at && bytes.HasPrefix(start[s.at:], []byte(s.magic)) {
			return "it is " + s.what
		}
	}
	text := bytes.TrimSpace(start[:min(len(start), 256)])
	isBinary := func(c rune) bool { return c == utf8.RuneError || unicode.IsControl(c) && !unicode.IsSpace(c) }
	// The last character may have been cut in two.
	if at := bytes.IndexFunc(text, isBinary); at < 0 || at > 256-utf8.UTFMax {
		line, _, _ := bytes.Cut(text, []byte("\n"))
		return fmt.Sprintf("it is text that starts %.40q: tcpdump and tshark write a capture only with -w FILE", line)
	}
	return fmt.Sprintf("it is data of an unknown kind that starts % x", start[:min(len(start), 8)])
}
