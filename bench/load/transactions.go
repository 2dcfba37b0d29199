package main

import (
	"log"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	transactionalFlag      = 0x10
	concurrentTransactions = 51
	// Far less than the 20 ms or more that clients wait, so that a run stays short.
	backOff = 2 * time.Millisecond
)

// transact commits each batch in a transaction of its own.
func transact(broker *connection, stream *stream) []time.Duration {
	for _, body := range stream.bodies {
		body[attributesAt+1] |= transactionalFlag
	}
	add := &kmsg.AddPartitionsToTxnRequest{Version: 3, TransactionalID: *transactionalID, ProducerID: *producerID}
	add.Topics = []kmsg.AddPartitionsToTxnRequestTopic{{Topic: *topic, Partitions: []int32{0}}}
	partitions := []kmsg.ProduceRequestTopicPartition{{}}
	produce := &kmsg.ProduceRequest{Version: 9, TransactionID: transactionalID, Acks: -1, TimeoutMillis: 60_000}
	produce.Topics = []kmsg.ProduceRequestTopic{{Topic: *topic, Partitions: partitions}}
	end := &kmsg.EndTxnRequest{Version: 3, TransactionalID: *transactionalID, ProducerID: *producerID, Commit: true}

	call := func(request kmsg.Request) kmsg.Response {
		response := request.ResponseKind()
		broker.send(request)
		broker.receive(response)
		return response
	}
	join := func() int16 {
		return call(add).(*kmsg.AddPartitionsToTxnResponse).Topics[0].Partitions[0].ErrorCode
	}
	latencies := make([]time.Duration, *batches)
	for number := range latencies {
		began := time.Now()
		joined := join()
		for ; joined == concurrentTransactions; joined = join() {
			time.Sleep(backOff)
		}
		partitions[0].Records = stream.batch(number)
		written := call(produce).(*kmsg.ProduceResponse).Topics[0].Partitions[0]
		ended := call(end).(*kmsg.EndTxnResponse).ErrorCode
		// Each earlier transaction's marker has taken an offset.
		if joined != 0 || ended != 0 || written.BaseOffset != stream.offset(number)+int64(number) {
			log.Fatalf("transaction %d got errors %d, %d and %d, offset %d",
				number, joined, written.ErrorCode, ended, written.BaseOffset)
		}
		latencies[number] = time.Since(began)
	}
	return latencies
}
