// Command keeperload pipelines requests to servers of the ZooKeeper protocol, one session on each,
// and checks every answer. It prints the seconds that they took.
package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"strings"
	"sync"
	"time"
)

const (
	opCreate       = 1
	opGetData      = 4
	opSetData      = 5
	opCloseSession = -11
)

var (
	servers  = flag.String("servers", "", "host:port of each, with commas between")
	action   = flag.String("action", "", "create, write or read")
	parent   = flag.String("parent", "", "the path whose children 0 to 99 hold the nodes")
	nodes    = flag.Int("nodes", 1, "how many nodes the requests are spread over")
	requests = flag.Int("requests", 1, "of all sessions together")
	inFlight = flag.Int("in-flight", 256, "the requests of a session that may be unanswered")

	data = bytes.Repeat([]byte("0123456789"), 10)
)

type session struct {
	input  *bufio.Reader
	output *bufio.Writer
	buffer []byte
}

func main() {
	flag.Parse()
	var sessions []*session
	for address := range strings.SplitSeq(*servers, ",") {
		sessions = append(sessions, connect(address))
	}
	began := time.Now()
	var running sync.WaitGroup
	for first, each := range sessions {
		running.Go(func() { each.run(first, len(sessions)) })
	}
	running.Wait()
	fmt.Println(time.Since(began).Seconds())
	for _, each := range sessions {
		each.send(numbers(nil, 0, opCloseSession))
		check(each.output.Flush())
		each.receive()
	}
}

func connect(address string) *session {
	socket, err := net.Dial("tcp", address)
	check(err)
	s := &session{input: bufio.NewReaderSize(socket, 1<<16), output: bufio.NewWriterSize(socket, 1<<16)}
	// The protocol's version, a zxid of 0, the timeout, a session id of 0, and a password.
	s.send(sized(numbers(nil, 0, 0, 0, 40_000, 0, 0), make([]byte, 16)))
	check(s.output.Flush())
	s.receive()
	return s
}

// run makes every step-th request, from the first.
func (s *session) run(first, step int) {
	var frame []byte
	for sent, answered := first, first; answered < *requests; answered += step {
		// New requests go out together, once the answers at hand are read.
		if s.input.Buffered() == 0 {
			for ; sent < *requests && sent-answered < *inFlight*step; sent += step {
				frame = request(frame[:0], sent)
				s.send(frame)
			}
			check(s.output.Flush())
		}
		reply := s.receive()
		xid, code := binary.BigEndian.Uint32(reply), int32(binary.BigEndian.Uint32(reply[12:]))
		if int(xid) != answered || code != 0 || *action == "read" && !bytes.HasPrefix(reply[20:], data) {
			log.Fatalf("request %d got the answer to %d, with error %d", answered, xid, code)
		}
	}
}

func request(frame []byte, number int) []byte {
	node := number % *nodes
	path := fmt.Appendf(nil, "%s/%d/node-%d", *parent, node%100, node)
	switch *action {
	case "create":
		frame = sized(sized(numbers(frame, number, opCreate), path), data)
		// One ACL entry that allows everything, and no flags.
		return numbers(sized(sized(numbers(frame, 1, 31), []byte("world")), []byte("anyone")), 0)
	case "write":
		return numbers(sized(sized(numbers(frame, number, opSetData), path), data), -1)
	case "read":
		return append(sized(numbers(frame, number, opGetData), path), 0)
	}
	log.Fatalf("no action is called %q", *action)
	return nil
}

func numbers(frame []byte, values ...int) []byte {
	for _, value := range values {
		frame = binary.BigEndian.AppendUint32(frame, uint32(value))
	}
	return frame
}

func sized(frame, field []byte) []byte {
	return append(numbers(frame, len(field)), field...)
}

func (s *session) send(frame []byte) {
	_, err := s.output.Write(sized(s.output.AvailableBuffer(), frame))
	check(err)
}

func (s *session) receive() []byte {
	s.buffer = append(s.buffer[:0], 0, 0, 0, 0)
	_, err := io.ReadFull(s.input, s.buffer)
	check(err)
	s.buffer = append(s.buffer[:0], make([]byte, binary.BigEndian.Uint32(s.buffer))...)
	_, err = io.ReadFull(s.input, s.buffer)
	check(err)
	return s.buffer
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
