package main

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"iter"
	"log"
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Positions in the header of a record batch.
const (
	lengthAt        = 8
	leaderEpochAt   = 12
	magicAt         = 16
	crcAt           = 17
	attributesAt    = 21
	baseTimestampAt = 27
	maxTimestampAt  = 35
	producerAt      = 43
	baseSequenceAt  = 53
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A stream is the batches of one idempotent producer. They share a few bodies of seeded random
// values and differ in time and sequence, so each costs the client little more than its CRC.
type stream struct {
	bodies       [7][]byte
	batchRecords int
	firstTimeMs  int64
}

func newStream(recordBytes, batchRecords int, producerID, firstTimeMs int64) *stream {
	s := &stream{batchRecords: batchRecords, firstTimeMs: firstTimeMs}
	random := rand.NewChaCha8([32]byte{})
	for i := range s.bodies {
		batch := kmsg.RecordBatch{
			PartitionLeaderEpoch: -1,
			Magic:                2,
			Attributes:           codecs[*compression],
			LastOffsetDelta:      int32(batchRecords - 1),
			ProducerID:           producerID,
			NumRecords:           int32(batchRecords),
		}
		for delta := range int32(batchRecords) {
			record := kmsg.Record{OffsetDelta: delta, Value: value(random, recordBytes)}
			// Less the one byte that a length of 0 takes.
			record.Length = int32(len(record.AppendTo(nil)) - 1)
			batch.Records = record.AppendTo(batch.Records)
		}
		batch.Records = compress(batch.Records)
		body := batch.AppendTo(nil)
		binary.BigEndian.PutUint32(body[lengthAt:], uint32(len(body)-leaderEpochAt))
		s.bodies[i] = body
	}
	return s
}

func (s *stream) offset(number int) int64 {
	return int64(number * s.batchRecords)
}

// batch returns the batch of this number. Its bytes hold until the next call.
func (s *stream) batch(number int) []byte {
	body := s.bodies[number%len(s.bodies)]
	timestamp := uint64(s.firstTimeMs) + uint64(number)
	binary.BigEndian.PutUint64(body[baseTimestampAt:], timestamp)
	binary.BigEndian.PutUint64(body[maxTimestampAt:], timestamp)
	binary.BigEndian.PutUint32(body[baseSequenceAt:], uint32(s.offset(number)))
	binary.BigEndian.PutUint32(body[crcAt:], crc32.Checksum(body[attributesAt:], castagnoli))
	return body
}

func (s *stream) size(number int) int {
	return len(s.bodies[number%len(s.bodies)])
}

// verify compares every byte but those that a broker stamps.
func (s *stream) verify(number int, fetched []byte) {
	if !bytes.Equal(fetched[magicAt:], s.batch(number)[magicAt:]) {
		log.Fatalf("batch %d was not read as it was written", number)
	}
}

// wholeBatches leaves out the part of a batch with which a fetch may end.
func wholeBatches(fetched []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for len(fetched) >= leaderEpochAt {
			size := leaderEpochAt + int(binary.BigEndian.Uint32(fetched[lengthAt:]))
			if size > len(fetched) || !yield(fetched[:size]) {
				return
			}
			fetched = fetched[size:]
		}
	}
}
