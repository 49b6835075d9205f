package supervisor

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/softrdma/softrdma/internal/host/control"
	"github.com/softrdma/softrdma/internal/host/launch"
	"github.com/softrdma/softrdma/internal/host/status"
)

// This file is the side of ctl, exec and stat, which run in other processes than the supervisor.

// callTime is how long a supervisor has to answer. A status can take seconds, on a busy machine
// or while --check reads a program's symbols.
const callTime = 30 * time.Second

// stopped reports whether a signal, such as Ctrl-Z's, has stopped a process, so that it cannot answer.
func stopped(pid int) bool {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)) // one that has ended is not stopped
	return bytes.Contains(text, []byte("\nState:\tT"))
}

func dial(socket string) (*net.UnixConn, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		return nil, fmt.Errorf("the cluster or run has ended, or is not yours: %w", err)
	}
	return conn, nil
}

func call(conn *net.UnixConn, request control.Request) (control.Response, error) {
	_ = conn.SetDeadline(time.Now().Add(callTime)) // the connection is open
	defer conn.SetDeadline(time.Time{})            //nolint:errcheck // as above
	return control.Call(conn, request)
}

// Control sends one request to a cluster or run. In is its name, its process ID or the path of its socket. If
// in is empty, the request goes to the one that this process is inside, or else to the user's only one.
func Control(in string, request control.Request) (control.Response, error) {
	socket, err := findSocket(in, identities())
	if err != nil {
		return control.Response{}, err
	}
	conn, err := dial(socket)
	if err != nil {
		return control.Response{}, err
	}
	defer conn.Close()
	return call(conn, request)
}

// Exec runs a command on a node or in a run, and waits for it. In says which cluster or run, as for [Control].
func Exec(in, place string, command []string, log io.Writer) (Result, error) {
	socket, target, err := findPlace(in, place)
	if err != nil {
		return Result{}, err
	}
	path, err := findCommand(command[0])
	if err != nil {
		return Result{}, err
	}
	conn, env, err := requestShepherd(socket, target, path)
	if err != nil {
		return Result{}, err
	}
	defer conn.Close()
	result, err := runThrough(conn, path, command, env, catchSignals())
	if errors.Is(err, launch.ErrKilled) {
		fmt.Fprintf(log, "softrdma: %q was killed, because %s has ended\n", command[0], place)
		return Result{Status: result.Status}, nil
	}
	return result, err
}

// requestShepherd returns a connection to a new shepherd on a host.
func requestShepherd(socket, target, path string) (*os.File, *control.Environment, error) {
	conn, err := dial(socket)
	if err != nil {
		return nil, nil, err
	}
	defer conn.Close()
	program, err := filepath.Abs(path)
	if err != nil {
		return nil, nil, err
	}
	response, err := call(conn, control.Request{Op: control.Exec, Target: target, Program: program})
	if err != nil {
		return nil, nil, err
	}
	fd, err := conn.File()
	return fd, response.Environment, err
}

// Report describes this user's runs and clusters, oldest first. If in is not empty, it describes only the
// one that in names, as for [Control]. Inside a cluster, that cluster is the default: the nodes of
// another have the same names.
func Report(in string) (status.Report, error) {
	if socket := enclosing(); in == "" && socket != "" {
		if around, _ := identityOf(socket); around.Kind == "cluster" {
			in = socket
		}
	}
	report := status.Report{Format: status.Format, Devices: []status.Device{}}
	asked := identities()
	if in != "" {
		socket, err := findSocket(in, asked)
		if err != nil {
			return report, err
		}
		named, _ := identityOf(socket) // without it, dial says what is wrong
		named.socket = socket
		asked = []identity{named}
	}
	for _, i := range asked {
		if stopped(i.PID) {
			report.Silent++
			continue
		}
		conn, err := dial(i.socket)
		if err != nil && in != "" {
			return report, err
		} else if err != nil {
			continue // it is ending
		}
		response, err := call(conn, control.Request{Op: control.Status})
		conn.Close()
		switch {
		case err == nil && response.Status != nil:
			report.Devices = append(report.Devices, response.Status.Devices...)
			report.Runs = append(report.Runs, response.Status.Runs...)
			report.Clusters = append(report.Clusters, response.Status.Clusters...)
		case errors.Is(err, os.ErrDeadlineExceeded):
			report.Silent++
		}
	}
	slices.SortStableFunc(report.Devices, func(a, b status.Device) int { return cmp.Compare(b.Seconds, a.Seconds) })
	slices.SortStableFunc(report.Runs, func(a, b status.Run) int { return cmp.Compare(b.Seconds, a.Seconds) })
	slices.SortStableFunc(report.Clusters, func(a, b status.Cluster) int { return cmp.Compare(b.Seconds, a.Seconds) })
	return report, nil
}
