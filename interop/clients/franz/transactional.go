package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// transact is the command line of tests/test_transactional_clients.py. franz-go commits offsets in
// a transaction only as a group's member, which its own suite covers.
func transact(address, name, topic string, steps []string) {
	client, err := kgo.NewClient(
		kgo.SeedBrokers(strings.Split(address, ",")...),
		kgo.TransactionalID(name),
		kgo.TransactionTimeout(10*time.Minute),
		kgo.DefaultProduceTopic(topic),
	)
	check(err)
	defer client.Close()
	ctx := context.Background()
	for _, step := range steps {
		switch verb, argument, _ := strings.Cut(step, "="); verb {
		case "begin":
			check(client.BeginTransaction())
		case "write":
			check(client.ProduceSync(ctx, kgo.StringRecord(argument)).FirstErr())
		case "commit", "abort":
			check(client.EndTransaction(ctx, verb == "commit"))
		case "await":
			fmt.Println("waiting")
			for _, err := os.Stat(argument); err != nil; _, err = os.Stat(argument) {
				time.Sleep(20 * time.Millisecond)
			}
		default:
			log.Fatalf("no step %q", step)
		}
	}
}
