package main

import (
	"fmt"
	"strings"
	"testing"
)

func TestCtlWords(t *testing.T) {
	for _, c := range []struct {
		args     []string
		on, want string
	}{
		{[]string{"fault", "add", "drop=2%"}, "node2", "{0 fault-add node2 drop=2% [] }"},
		{[]string{"partition", "node2,node3", "node4"}, "", "{0 partition   [node2 node3 node4] }"},
		{[]string{"down", "node2/rxe1"}, "", "{0 down node2/rxe1  [] }"},
		{nil, "", "needs an action"},
		{[]string{"partiton", "node2"}, "", "did you mean 'softrdma ctl partition NODE...'?"},
		{[]string{"fualt", "list"}, "", "did you mean 'softrdma ctl fault list'?"},
		{[]string{"fault"}, "", "the actions are fault add, fault remove"},
		{[]string{"fault", "add", "drop", "node2"}, "", "write 'softrdma ctl fault add RULE'"},
		{[]string{"heal", "node2"}, "", "write 'softrdma ctl heal'"},
		{[]string{"partition"}, "", "write 'softrdma ctl partition NODE...'"},
		{[]string{"down", ""}, "", "an empty word"},
		{[]string{"partition", ","}, "", "an empty word"},
		{[]string{"down"}, "node2", "--on goes only with fault"},
	} {
		request, err := ctlRequest(c.args, c.on, c.on != "")
		if got := fmt.Sprint(request, err); !strings.Contains(got, c.want) {
			t.Errorf("%q gives %s, want %s", c.args, got, c.want)
		}
	}
}
