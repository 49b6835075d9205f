package spelling

import "testing"

func TestNearest(t *testing.T) {
	words := []string{"node1", "node2", "node12"}
	for typed, want := range map[string]string{"ndoe2": "node2", "2": "node2", "node-12": "node12", "": "node1"} {
		if got := Nearest(typed, words); got != want {
			t.Errorf("%q gives %q, want %q", typed, got, want)
		}
	}
}
