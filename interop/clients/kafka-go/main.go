// Command kafka-go-reader ADDRESS TOPIC COUNT prints the first records of partition 0.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"

	"github.com/segmentio/kafka-go"
)

func main() {
	count, err := strconv.Atoi(os.Args[3])
	if err != nil {
		log.Fatal(err)
	}
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers:     []string{os.Args[1]},
		Topic:       os.Args[2],
		ErrorLogger: kafka.LoggerFunc(log.Printf),
	})
	for range count {
		record, err := reader.ReadMessage(context.Background())
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%d:%s=%s\n", record.Offset, record.Key, record.Value)
	}
}
