package printable

import "testing"

func TestText(t *testing.T) {
	for text, want := range map[string]string{
		"":                "",
		"größe 1 µs.pcap": "größe 1 µs.pcap",
		"\x1b[2Ja\r\n\tb": "�[2Ja���b",
		"\x9b2J\u009b2J":  "�2J�2J", // the one-character form of ESC [, as a byte and in UTF-8
		"a\u202egpj.exe":  "a�gpj.exe",
	} {
		if got := Text(text); got != want {
			t.Errorf("Text(%q) = %q, want %q", text, got, want)
		}
	}
}
