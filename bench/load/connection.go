package main

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"io"
	"net"
	"os"
	"slices"
	"syscall"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A response header at a flexible version: the correlation id, and no tagged fields.
const responseHeaderBytes = 5

type connection struct {
	socket    io.Writer
	incoming  *bufio.Reader
	formatter *kmsg.RequestFormatter
	sent      int32
	out, in   []byte
}

func connect(address string) *connection {
	dialed, err := net.Dial("tcp", address)
	check(err)
	if *authority != "" {
		return over(withTLS(dialed, address))
	}
	if *producers > 1 {
		return over(dialed)
	}
	defer dialed.Close()
	raw, err := dialed.(*net.TCPConn).SyscallConn()
	check(err)
	// A blocking duplicate stays out of Go's poller, whose wake-ups would count as latency.
	var socket *os.File
	check(raw.Control(func(original uintptr) {
		duplicate, err := syscall.Dup(int(original))
		check(err)
		check(syscall.SetNonblock(duplicate, false))
		socket = os.NewFile(uintptr(duplicate), address)
	}))
	return over(socket)
}

func withTLS(dialed net.Conn, address string) net.Conn {
	host, _, err := net.SplitHostPort(address)
	check(err)
	trusted, err := os.ReadFile(*authority)
	check(err)
	config := &tls.Config{ServerName: host, RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(trusted)
	return tls.Client(dialed, config)
}

func over(socket io.ReadWriter) *connection {
	return &connection{
		socket:    socket,
		incoming:  bufio.NewReader(socket),
		formatter: kmsg.NewRequestFormatter(kmsg.FormatterClientID("load")),
	}
}

func (c *connection) send(request kmsg.Request) {
	c.sent++
	c.out = c.formatter.AppendRequest(c.out[:0], request, c.sent)
	c.flush()
}

func (c *connection) flush() {
	_, err := c.socket.Write(c.out)
	check(err)
}

// receive fills the response, whose bytes hold until the next call.
func (c *connection) receive(response kmsg.Response) {
	size := binary.BigEndian.Uint32(c.take(4))
	check(response.ReadFrom(c.take(int(size))[responseHeaderBytes:]))
}

func (c *connection) take(size int) []byte {
	c.in = slices.Grow(c.in[:0], size)[:size]
	_, err := io.ReadFull(c.incoming, c.in)
	check(err)
	return c.in
}
