package main

import (
	"encoding/binary"
	"log"
	"slices"
	"sync"
	"time"
)

// crowd writes one stream for each of many producers, each on a connection of its own, or reads
// them back. Their ids count up from the first; no broker checks that it gave an id out.
func crowd() []time.Duration {
	streams := make([]*stream, *producers)
	for i := range streams {
		streams[i] = newStream(*recordBytes, *batchRecords, *producerID+int64(i), *firstTimeMs)
	}
	if *reading {
		return readCrowd(connect(*address), streams)
	}
	latencies := make([][]time.Duration, len(streams))
	var running sync.WaitGroup
	for i, stream := range streams {
		running.Go(func() { latencies[i] = write(connect(*address), stream, i%*partitions) })
	}
	running.Wait()
	return slices.Concat(latencies...)
}

func readCrowd(broker *connection, streams []*stream) []time.Duration {
	var latencies []time.Duration
	next := make([]int, len(streams))
	for partition := range *partitions {
		latencies = append(latencies, scan(broker, partition, func(batch []byte) {
			i := int64(binary.BigEndian.Uint64(batch[producerAt:])) - *producerID
			streams[i].verify(next[i], batch)
			next[i]++
		})...)
	}
	if slices.Min(next) != *batches || slices.Max(next) != *batches {
		log.Fatalf("the producers' batches number %v, not %d each", next, *batches)
	}
	return latencies
}
