package bench

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// The baselines do the least that moves the same bytes: no headers, no checksum, no
// acknowledgement and no copy. Like softrdma's rows, they poll from two goroutines.

// A descriptors is two ends that reach each other and never block.
type descriptors [2]int

func (d descriptors) close() { _, _ = unix.Close(d[0]), unix.Close(d[1]) }

func udpSockets() (d descriptors, err error) {
	d = descriptors{-1, -1}
	var addrs [2]unix.Sockaddr
	for i := 0; i < len(d) && err == nil; i++ {
		if d[i], err = unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0); err != nil {
			break
		}
		err = errors.Join(
			unix.SetsockoptInt(d[i], unix.SOL_SOCKET, unix.SO_RCVBUF, 4<<20),
			unix.Bind(d[i], &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}),
		)
		if err == nil {
			addrs[i], err = unix.Getsockname(d[i])
		}
	}
	if err == nil {
		err = errors.Join(unix.Connect(d[0], addrs[1]), unix.Connect(d[1], addrs[0]))
	}
	if err != nil {
		d.close()
	}
	return d, os.NewSyscallError("socket", err)
}

// spinRead reads once there is something.
func spinRead(ctx context.Context, fd int, buf []byte) (int, error) {
	for spins := 1; ; spins++ {
		n, err := unix.Read(fd, buf)
		if !errors.Is(err, unix.EAGAIN) {
			return n, err
		}
		if spins%64 == 0 && ctx.Err() != nil {
			return 0, ctx.Err()
		}
	}
}

func bareLatency(ctx context.Context, s *session) (latency float64, err error) {
	d, err := udpSockets()
	if err != nil {
		return 0, err
	}
	defer d.close()
	echoing, stop := context.WithCancel(ctx)
	defer stop()
	err = together(ctx, func(ctx context.Context) (err error) {
		defer stop()
		buf := make([]byte, smallSize)
		latency, err = halfRoundTrip(s.Time, func() error {
			_, err := unix.Write(d[0], buf)
			if err == nil {
				_, err = spinRead(ctx, d[0], buf)
			}
			return err
		})
		return err
	}, func(context.Context) (err error) {
		for buf := make([]byte, smallSize); err == nil; {
			if _, err = spinRead(echoing, d[1], buf); err == nil {
				_, err = unix.Write(d[1], buf)
			}
		}
		if echoing.Err() != nil {
			return nil
		}
		return err
	})
	return latency, err
}

func bareBandwidth(mtu int) measure {
	return func(ctx context.Context, s *session) (float64, error) {
		d, err := udpSockets()
		if err != nil {
			return 0, err
		}
		defer d.close()
		if errors.Join(unix.SetsockoptInt(d[0], unix.SOL_UDP, unix.UDP_SEGMENT, mtu), unix.SetsockoptInt(d[1], unix.SOL_UDP, unix.UDP_GRO, 1)) != nil {
			return 0, missing("a kernel with UDP_SEGMENT and UDP_GRO")
		}
		room, err := unix.GetsockoptInt(d[1], unix.SOL_SOCKET, unix.SO_RCVBUF)
		if err != nil {
			return 0, err
		}
		message := make([]byte, bulkSize-mtu) // the most whole segments in a datagram
		_, _ = rand.Read(message)             // never fails
		return d.blast(ctx, s.Time, message, 0, min(room/2, 16*bulkSize))
	}
}

// blast writes a message over and over and reads it at the other end. The two share
// a counter, so that at most window bytes are on their way and none is dropped.
func (d descriptors) blast(ctx context.Context, length time.Duration, message []byte, headerLen, window int) (float64, error) {
	var received atomic.Int64
	buf := make([]byte, bulkSize)
	reading, stop := context.WithCancel(ctx)
	defer stop()
	start := time.Now()
	err := together(ctx, func(ctx context.Context) error {
		defer stop()
		for sent := int64(0); (time.Since(start) < length || received.Load() == 0) && ctx.Err() == nil; {
			if sent+int64(len(message))-received.Load() > int64(window) {
				continue
			}
			if _, err := unix.Write(d[0], message); err == nil {
				sent += int64(len(message))
			} else if !errors.Is(err, unix.EAGAIN) {
				return err
			}
		}
		return nil
	}, func(context.Context) error {
		for {
			n, err := spinRead(reading, d[1], buf)
			switch {
			case reading.Err() != nil:
				return nil
			case err != nil:
				return err
			case n != len(message): // a bridge sends frames of its own
			case received.Add(int64(n)) == int64(n) && !bytes.Equal(buf[:n], message):
				return errWrongData
			}
		}
	})
	return gbits(received.Load()/int64(len(message))*int64(len(message)-headerLen), time.Since(start)), err
}
