package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/netip"
	"os"
	"os/signal"

	"github.com/softrdma/softrdma/emu"
	"github.com/softrdma/softrdma/verbs"
	"github.com/softrdma/softrdma/wire/udp"
)

func main() {
	var server, addr netip.Addr
	listen := flag.Bool("listen", false, "be the server only")
	flag.TextVar(&server, "connect", netip.Addr{}, "be the client only, of the server at this `IP` address")
	flag.TextVar(&addr, "addr", netip.Addr{}, "the `IP` address of this host to use (default: a loopback address)")
	system := flag.String("system", "", "use this `device` of libibverbs, such as mlx5_0 (build with -tags ibverbs)")
	port := flag.Uint("port", 18515, "the server's TCP port, where endpoints are traded")
	flag.Parse()
	log.SetFlags(0)
	alone := !*listen && !server.IsValid()
	if flag.NArg() > 0 || *listen && server.IsValid() || alone && (addr.IsValid() || *system != "") || *port > 65535 {
		log.Print("give no arguments, or -listen or -connect with other flags: see -help")
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	var err error
	if alone {
		err = playBoth(ctx)
	} else {
		err = playOne(ctx, *system, addr, server, uint16(*port))
	}
	if stop(); err != nil {
		log.Fatal(err)
	}
}

// playBoth puts two devices on an emulated network.
func playBoth(ctx context.Context) error {
	network, err := emu.New(emu.Config{})
	if err != nil {
		return err
	}
	results := make(chan error, 2)
	left, right := net.Pipe()
	for _, side := range []net.Conn{left, right} {
		link, err := network.Link()
		if err != nil {
			return err
		}
		device, err := verbs.Open(link, nil)
		if err != nil {
			return err
		}
		defer device.Close()
		go func() { results <- play(ctx, device, side, side == left) }()
	}
	if err := <-results; err != nil {
		return err
	}
	return <-results
}

// playOne is the client if there is a server, and otherwise the server.
func playOne(ctx context.Context, system string, addr, server netip.Addr, port uint16) error {
	device, err := open(system, addr)
	if err != nil {
		return err
	}
	defer device.Close()
	var side net.Conn
	if server.IsValid() {
		side, err = new(net.Dialer).DialContext(ctx, "tcp", netip.AddrPortFrom(server, port).String())
	} else {
		side, err = accept(ctx, netip.AddrPortFrom(device.Info().Addrs[0], port))
	}
	if err != nil {
		return err
	}
	defer side.Close()
	context.AfterFunc(ctx, func() { side.Close() })
	return play(ctx, device, side, server.IsValid())
}

// open gives a device of the system, or one made of software on a UDP socket.
func open(system string, addr netip.Addr) (*verbs.Device, error) {
	if system != "" {
		return verbs.OpenSystem(system)
	}
	var config udp.Config
	if addr.IsValid() {
		config.Addrs = []netip.Addr{addr}
	}
	link, err := udp.Open(config)
	if err != nil {
		return nil, err
	}
	return verbs.Open(link, nil)
}

func accept(ctx context.Context, addr netip.AddrPort) (net.Conn, error) {
	listener, err := net.Listen("tcp", addr.String())
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	context.AfterFunc(ctx, func() { listener.Close() })
	fmt.Println("server: listening on", listener.Addr())
	return listener.Accept()
}

// An endpoint travels as ibv_rc_pingpong has it: LID, QP number, PSN and GID in hexadecimal, and a zero byte.
const endpointLen = 4 + 1 + 6 + 1 + 6 + 1 + 32 + 1

func tell(side io.Writer, e verbs.Endpoint) error {
	_, err := fmt.Fprintf(side, "0000:%06x:%06x:%x\x00", e.QPN, uint32(e.PSN), e.Addr.As16())
	return err
}

func hear(side io.Reader) (e verbs.Endpoint, err error) {
	text := make([]byte, endpointLen)
	if _, err := io.ReadFull(side, text); err != nil {
		return e, fmt.Errorf("reading the peer's endpoint: %w", err)
	}
	var lid int
	var gid []byte
	_, err = fmt.Sscanf(string(text[:endpointLen-1]), "%x:%x:%x:%x", &lid, &e.QPN, &e.PSN, &gid)
	addr, ok := netip.AddrFromSlice(gid)
	if err != nil || !ok || addr.IsUnspecified() {
		return e, fmt.Errorf("the peer's endpoint is %q: the stock program needs -g, with the index of a RoCEv2 GID", text)
	}
	e.Addr = addr.Unmap()
	return e, nil
}
