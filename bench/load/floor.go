package main

import (
	"bytes"
	"encoding/binary"
	"log"
	"time"
)

// writeToFloor sends the batches that a broker gets, in the framing of bench/floor.rs.
func writeToFloor(server *connection, stream *stream) []time.Duration {
	var position uint64
	send := func(number int) {
		batch := stream.batch(number)
		server.out = append(binary.BigEndian.AppendUint32(server.out[:0], uint32(len(batch))), batch...)
		server.flush()
	}
	receive := func(number int) {
		if binary.BigEndian.Uint64(server.take(8)) != position {
			log.Fatalf("batch %d is not at position %d", number, position)
		}
		position += uint64(stream.size(number))
	}
	return pipeline(send, receive)
}

// readFromFloor asks for as many whole batches at a time as a broker's answer holds.
func readFromFloor(server *connection, stream *stream) []time.Duration {
	var latencies []time.Duration
	for next, position := 0, 0; next < *batches; {
		end, count := next, 0
		for ; end < *batches && count+stream.size(end) <= fetchBytes; end++ {
			count += stream.size(end)
		}
		server.out = binary.BigEndian.AppendUint64(append(server.out[:0], 0, 0, 0, 0), uint64(position))
		server.out = binary.BigEndian.AppendUint64(server.out, uint64(count))
		sentAt := time.Now()
		server.flush()
		fetched := server.take(count)
		latencies = append(latencies, time.Since(sentAt))
		for position += count; next < end; next++ {
			var isAsWritten bool
			if fetched, isAsWritten = bytes.CutPrefix(fetched, stream.batch(next)); !isAsWritten {
				log.Fatalf("batch %d was not read as it was written", next)
			}
		}
	}
	return latencies
}
