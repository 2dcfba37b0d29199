// Command load writes a known stream of batches to partition 0 of an empty topic, or reads it back
// and checks every byte. It prints its timings as JSON.
//
// A lone producer is one thread on a blocking socket, so that the time of a request is mostly the server's.
package main

import (
	"encoding/binary"
	"encoding/json"
	"flag"
	"log"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// What a consumer asks of a partition by default.
const fetchBytes = 1 << 20

var (
	address      = flag.String("address", "", "the broker's host:port")
	topic        = flag.String("topic", "", "the topic")
	producerID   = flag.Int64("producer-id", -1, "an id from InitProducerId")
	firstTimeMs  = flag.Int64("first-time-ms", 0, "the timestamp of the first batch")
	recordBytes  = flag.Int("record-bytes", 100, "the size of a record's value")
	batchRecords = flag.Int("batch-records", 1, "the records in a batch, which is one request")
	batches      = flag.Int("batches", 1, "the batches in the stream")
	inFlight     = flag.Int("in-flight", 1, "the produce requests that may be unanswered")
	reading      = flag.Bool("read", false, "read the stream instead of writing it")

	compression     = flag.String("compression", "none", "none, lz4 or zstd")
	producers       = flag.Int("producers", 1, "the producers, each with a stream of its own")
	partitions      = flag.Int("partitions", 1, "the partitions that several producers share")
	floor           = flag.Bool("floor", false, "the server is bench/floor.rs")
	authority       = flag.String("authority", "", "use TLS, and trust the certificate in this file")
	transactionalID = flag.String("transactional-id", "", "commit each batch under this id, at epoch 0")
)

func main() {
	flag.Parse()
	transfer := crowd
	if *producers == 1 {
		transfer = alone()
	}

	began := time.Now()
	latencies := transfer()
	elapsed := time.Since(began)

	slices.Sort(latencies)
	check(json.NewEncoder(os.Stdout).Encode(map[string]float64{
		"seconds":        elapsed.Seconds(),
		"median_seconds": latencies[len(latencies)/2].Seconds(),
		"p99_seconds":    latencies[len(latencies)*99/100].Seconds(),
	}))
}

func alone() func() []time.Duration {
	runtime.LockOSThread()
	stream := newStream(*recordBytes, *batchRecords, *producerID, *firstTimeMs)
	server := connect(*address)
	return func() []time.Duration {
		switch {
		case *floor && *reading:
			return readFromFloor(server, stream)
		case *floor:
			return writeToFloor(server, stream)
		case *reading:
			return read(server, stream)
		case *transactionalID != "":
			return transact(server, stream)
		}
		return write(server, stream, 0)
	}
}

// pipeline keeps requests in flight until every batch is answered, and returns their round trips.
func pipeline(send, receive func(number int)) []time.Duration {
	sentAt := make([]time.Time, *inFlight)
	latencies := make([]time.Duration, 0, *batches)
	for sent := 0; len(latencies) < *batches; {
		answered := len(latencies)
		for ; sent < *batches && sent-answered < *inFlight; sent++ {
			sentAt[sent%*inFlight] = time.Now()
			send(sent)
		}
		receive(answered)
		latencies = append(latencies, time.Since(sentAt[answered%*inFlight]))
	}
	return latencies
}

func write(broker *connection, stream *stream, partition int) []time.Duration {
	request := kmsg.NewPtrProduceRequest()
	request.Version, request.Acks, request.TimeoutMillis = 9, -1, 60_000
	sent := []kmsg.ProduceRequestTopicPartition{{Partition: int32(partition)}}
	request.Topics = []kmsg.ProduceRequestTopic{{Topic: *topic, Partitions: sent}}
	response := request.ResponseKind().(*kmsg.ProduceResponse)

	send := func(number int) {
		sent[0].Records = stream.batch(number)
		broker.send(request)
	}
	receive := func(number int) {
		broker.receive(response)
		result := response.Topics[0].Partitions[0]
		if result.ErrorCode != 0 || *producers == 1 && result.BaseOffset != stream.offset(number) {
			log.Fatalf("batch %d got error %d, offset %d", number, result.ErrorCode, result.BaseOffset)
		}
	}
	return pipeline(send, receive)
}

func read(broker *connection, stream *stream) []time.Duration {
	next := 0
	latencies := scan(broker, 0, func(batch []byte) {
		stream.verify(next, batch)
		next++
	})
	if next != *batches {
		log.Fatalf("%d batches were read, not %d", next, *batches)
	}
	return latencies
}

// scan shows every batch of a partition to visit, and returns the round trips of its fetches.
func scan(broker *connection, partition int, visit func(batch []byte)) []time.Duration {
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.MaxBytes, request.SessionEpoch = 12, 50<<20, -1
	request.Topics = []kmsg.FetchRequestTopic{{Topic: *topic}}
	request.Topics[0].Partitions = []kmsg.FetchRequestTopicPartition{kmsg.NewFetchRequestTopicPartition()}
	wanted := &request.Topics[0].Partitions[0]
	wanted.Partition, wanted.PartitionMaxBytes = int32(partition), fetchBytes
	response := request.ResponseKind().(*kmsg.FetchResponse)

	var latencies []time.Duration
	for end := int64(1); wanted.FetchOffset < end; {
		sentAt := time.Now()
		broker.send(request)
		broker.receive(response)
		latencies = append(latencies, time.Since(sentAt))
		result := response.Topics[0].Partitions[0]
		if result.ErrorCode != 0 || len(result.RecordBatches) == 0 {
			log.Fatalf("a fetch at offset %d got error %d, or no records", wanted.FetchOffset, result.ErrorCode)
		}
		for batch := range wholeBatches(result.RecordBatches) {
			if offset := int64(binary.BigEndian.Uint64(batch)); offset != wanted.FetchOffset {
				log.Fatalf("offset %d came in place of %d", offset, wanted.FetchOffset)
			}
			visit(batch)
			wanted.FetchOffset += int64(*batchRecords)
		}
		end = result.HighWatermark
	}
	return latencies
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
