// Command franz is franz-go behind the command line that tests/test_clients.py describes.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var codecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

var ackModes = map[string][]kgo.Opt{
	"0":          {kgo.DisableIdempotentWrite(), kgo.RequiredAcks(kgo.NoAck())},
	"1":          {kgo.DisableIdempotentWrite(), kgo.RequiredAcks(kgo.LeaderAck())},
	"all":        {kgo.DisableIdempotentWrite()},
	"idempotent": {},
}

func main() {
	if os.Args[1] == "secured" {
		secured(os.Args[2:])
		return
	}
	if os.Args[1] == "transact" {
		transact(os.Args[2], os.Args[3], os.Args[4], os.Args[5:])
		return
	}
	action, address, topic, rest := os.Args[1], os.Args[2], os.Args[3], os.Args[5:]
	count, err := strconv.Atoi(os.Args[4])
	check(err)
	if action == "produce" {
		for _, mode := range rest {
			produce(address, topic, count, mode)
		}
		return
	}
	membership := []kgo.Opt{kgo.ConsumerGroup(rest[0])}
	if len(rest) > 1 {
		membership = append(membership, kgo.InstanceID(rest[1]))
	}
	consume(address, topic, count, membership)
}

func produce(address, topic string, count int, mode string) {
	codec, acks, _ := strings.Cut(mode, "/")
	client, err := kgo.NewClient(append(ackModes[acks],
		kgo.SeedBrokers(address),
		kgo.DefaultProduceTopic(topic),
		kgo.ProducerBatchCompression(codecs[codec]),
	)...)
	check(err)
	defer client.Close()
	var records []*kgo.Record
	for number := range count {
		value := fmt.Sprintf("%s %d %s", mode, number, strings.Repeat("x", 500))
		records = append(records, kgo.KeyStringRecord(strconv.Itoa(number), value))
	}
	check(client.ProduceSync(context.Background(), records...).FirstErr())
}

func consume(address, topic string, count int, membership []kgo.Opt) {
	announce := func(event string) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
			for _, partition := range partitions[topic] {
				fmt.Println(event, partition)
			}
		}
	}
	if _, isSet := os.LookupEnv("CONSUMER_PROTOCOL"); isSet {
		membership = append(membership, kgo.ServerSideBalancer())
	}
	client, err := kgo.NewClient(append(membership,
		kgo.SeedBrokers(address),
		kgo.ConsumeTopics(topic),
		kgo.Balancers(kgo.CooperativeStickyBalancer()),
		kgo.DisableAutoCommit(),
		kgo.FetchMaxWait(500*time.Millisecond),
		kgo.HeartbeatInterval(200*time.Millisecond),
		kgo.SessionTimeout(5*time.Minute),
		kgo.OnPartitionsAssigned(announce("assigned")),
		kgo.OnPartitionsRevoked(announce("revoked")),
	)...)
	check(err)
	defer client.Close()
	for read := 0; read < count; {
		fetches := client.PollFetches(context.Background())
		check(fetches.Err())
		for record := range fetches.RecordsAll() {
			fmt.Println("record", record.Partition, record.Offset, string(record.Value))
			read++
		}
	}
	check(client.CommitUncommittedOffsets(context.Background()))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
