package main

import (
	"net"
	"strconv"
	"strings"
	"testing"

	"github.com/softrdma/softrdma/internal/dev/testenv"
)

func freeTCPPort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

func TestPingpongOnLoopback(t *testing.T) {
	testenv.Linux(t)
	for _, c := range []struct {
		server, client string
		status         int
		text           string
	}{
		{"-c", "-c --fault drop,op=send,nth=10", 0, "every byte received was right"},
		{"", "-c", 0, "every byte received was right"},
		{"-c --type uc", "--type uc", 0, "50 iters"},
		{"-c --type ud", "-c --type ud", 0, "102400 bytes"},
		{"-s 100", "", exitFailed, "remote invalid request"},
	} {
		t.Run(c.server+"/"+c.client, func(t *testing.T) {
			t.Parallel()
			common := "pingpong -n 50 -p " + freeTCPPort(t) + " "
			server := make(chan transcript)
			go func() { server <- invoke(t, strings.Fields(common+c.server)...) }()
			invoke(t, strings.Fields(common+"127.0.0.1 "+c.client)...).want(t, c.status, c.text)
			(<-server).want(t, c.status)
		})
	}
}

func TestPingpongThatMeetsNobodyHasTestedNothing(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	invoke(t, "pingpong", "-p", strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)).want(t, exitUsage, "choose another with --port")
}
