package spelling

import "testing"

func TestOnlyASlipIsCorrected(t *testing.T) {
	words := []string{"run", "sim", "stat", "send", "sent", "pingpong"}
	for typed, want := range map[string]string{
		"rnu": "run", "runn": "run", "stats": "stat", "pignpnog": "pingpong", "sim": "sim",
		"rm": "", "sin": "", "stop": "", "sens": "", "": "",
	} {
		if got, found := Correct(typed, words); got != want || found != (want != "") {
			t.Errorf("%q: got %q, %v; want %q", typed, got, found, want)
		}
	}
}
